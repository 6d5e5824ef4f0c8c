#include "compute/decoding/sampling.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace troupe::compute {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

/// The share of each token among draws that are spread evenly.
std::vector<double> shares(const std::vector<float>& logits, const Sampling& sampling,
                           std::uint64_t draws = 2000) {
  std::vector<double> found(logits.size());
  const std::uint64_t step = std::numeric_limits<std::uint64_t>::max() / draws;
  for (std::uint64_t i = 0; i < draws; ++i) {
    found[sample(logits, sampling, {i * step + step / 2})] += 1 / static_cast<double>(draws);
  }
  return found;
}

auto are_near(const std::vector<double>& expected) { return Pointwise(DoubleNear(1e-3), expected); }

TEST(Sampling, FollowsTheTemperatureThenTopKThenTopP) {
  const std::vector<float> logits = {std::log(2.F), std::log(4.F), 0, std::log(3.F)};
  EXPECT_THAT(shares(logits, {0}), are_near({0, 1, 0, 0}));
  EXPECT_THAT(shares(logits, {1e-300}), are_near({0, 1, 0, 0}));
  EXPECT_THAT(shares(logits, {1}), are_near({0.2, 0.4, 0.1, 0.3}));
  EXPECT_THAT(shares(logits, {0.5}), are_near({4. / 30, 16. / 30, 1. / 30, 9. / 30}));
  EXPECT_THAT(shares(logits, {1, 3}), are_near({2. / 9, 4. / 9, 0, 3. / 9}));
  EXPECT_THAT(shares(logits, {1, 99}), are_near({0.2, 0.4, 0.1, 0.3}));
  EXPECT_THAT(shares(logits, {1, 0, 0.75}), are_near({2. / 9, 4. / 9, 0, 3. / 9}));
  EXPECT_THAT(shares(logits, {1, 3, 0.75}), are_near({0, 4. / 7, 0, 3. / 7}));
  EXPECT_THAT(shares(logits, {1, 0, 1e-30}), are_near({0, 1, 0, 0}));
}

TEST(Sampling, EqualLogitsGoByTheirIds) {
  const std::vector<float> logits = {0, 5, 5, 5, 5};
  EXPECT_THAT(shares(logits, {0}), are_near({0, 1, 0, 0, 0}));
  EXPECT_THAT(shares(logits, {1, 2}), are_near({0, 0.5, 0.5, 0, 0}));
  EXPECT_THAT(shares(logits, {1, 0, 0.4}), are_near({0, 0.5, 0.5, 0, 0}));
  EXPECT_THAT(shares({1, 1, 1}, {1, 0, 1e-30}), are_near({1, 0, 0}));
}

TEST(Sampling, KeepsWhatASortWouldKeep) {
  std::mt19937 generator(1);
  std::vector<float> logits(301);
  for (float& logit : logits) logit = static_cast<float>(generator() % 200) / 100;
  std::vector<std::int32_t> sorted(logits.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::greater(), [&](auto token) { return logits[token]; });

  const std::vector<Candidate> best = most_likely(logits, 37);
  ASSERT_EQ(best.size(), 37);
  for (std::size_t i = 0; i < best.size(); ++i) EXPECT_EQ(best[i].token, sorted[i]);

  const double log_total = log_partition(logits, best[0].logit);
  for (const double top_p : {0.03, 0.5, 0.97}) {
    const std::vector<double> found = shares(logits, {1, 0, top_p});
    double likelier = 0;
    for (const std::int32_t token : sorted) {
      EXPECT_EQ(found[token] > 0, likelier < top_p) << token << " at " << top_p;
      likelier += std::exp(logits[token] - log_total);
    }
  }
}

TEST(Sampling, RefusesLogitsThatAreNotFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
    for (const Sampling& sampling : {Sampling{0}, Sampling{1}, Sampling{1, 1}}) {
      EXPECT_THROW(sample(std::vector<float>{3, 1, bad}, sampling, {}), NonFiniteError);
    }
  }
}

}  // namespace
}  // namespace troupe::compute
