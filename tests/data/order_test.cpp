#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "data/dataset.h"
#include "data/permutation.h"
#include "tests/support/scratch_dir.h"

namespace troupe::data {
namespace {

using testing::ElementsAre;

template <class T = std::int64_t>
std::vector<T> counting(T first, std::size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(Permutation, HoldsEveryIndexOnce) {
  for (const std::int64_t count : {1, 2, 3, 255, 256, 257, 1000, 4097}) {
    std::vector<std::int64_t> values = counting<std::int64_t>(0, count);
    for (std::int64_t& value : values) value = permuted(value, count, key_from_seed(count));
    std::ranges::sort(values);
    EXPECT_EQ(values, counting<std::int64_t>(0, count));
  }
}

TEST(Permutation, MakesEveryPairOfNeighboursEquallyLikely) {
  constexpr int kCount = 5;
  std::array<std::array<int, kCount>, kCount> pairs{};
  for (int seed = 0; seed < 20000; ++seed) {
    const RandomKey key = key_from_seed(seed);
    ++pairs.at(permuted(0, kCount, key)).at(permuted(1, kCount, key));
  }
  for (int first = 0; first < kCount; ++first) {
    for (int second = 0; second < kCount; ++second) {
      // Within four standard deviations.
      EXPECT_NEAR(pairs.at(first).at(second), first == second ? 0 : 1000, 125);
    }
  }
}

/// Each token is its own index, across two files.
class Windows : public testing::Test {
 protected:
  Dataset open(DatasetOptions options, int tokens = 103) {
    const std::vector<char> bytes = counting<char>(0, tokens);
    options.train = {dir_.write("1", {bytes.data(), 37}),
                     dir_.write("2", {bytes.data() + 37, bytes.size() - 37})};
    options.seq_len = 5;
    return {local_file_system(), options};
  }

  static Batch rows_of(const BatchSource& source, std::int64_t position, Range rows) {
    Batch batch;
    batch.tokens = {1, 2, 3};
    source.fill(position, {&rows, 1}, {&batch, 1});
    return batch;
  }

  ScratchDir dir_;
};

TEST_F(Windows, StartAtMultiplesOfTheLength) {
  const Batch batch = rows_of(open({}).train(), 0, {0, 20});
  ASSERT_EQ(batch.token_count(), 100);
  for (std::int64_t i = 0; i < 100; ++i) {
    EXPECT_EQ(batch.tokens[i], batch.example_ids[i / 5] * 5 + i % 5);
    EXPECT_EQ(batch.targets[i], batch.tokens[i] + 1);
    EXPECT_EQ(batch.positions[i], i % 5);
    EXPECT_EQ(batch.segment_offsets[i / 5], i / 5 * 5);
  }
  EXPECT_EQ(batch.loss_weights, std::vector(100, 1.0F));
}

TEST_F(Windows, NeedATargetForEveryInput) {
  EXPECT_EQ(open({}, 100).train().row_count(), 19);
  EXPECT_EQ(open({}, 101).train().row_count(), 20);
}

TEST_F(Windows, EachEpochAndSeedIsAnotherPermutation) {
  const auto epoch = [&](std::uint64_t seed, std::int64_t index) {
    return rows_of(open({.seed = seed}).train(), index * 20, {0, 20}).example_ids;
  };
  for (const std::int64_t index : {0LL, 1LL, 1LL << 50}) {
    EXPECT_TRUE(std::ranges::is_permutation(epoch(0, index), counting<std::int64_t>(0, 20)));
  }
  EXPECT_NE(epoch(0, 0), epoch(0, 1));
  EXPECT_NE(epoch(0, 1), epoch(1, 0));
}

// A saved position means nothing if a later release shuffles differently.
TEST_F(Windows, KeepTheirOrderBetweenReleases) {
  EXPECT_THAT(rows_of(open({.seed = 7}).train(), 17, {0, 6}).example_ids,
              ElementsAre(15, 18, 8, 18, 17, 5));
}

TEST_F(Windows, AnySplitOverRanksGivesTheSameGlobalBatch) {
  const Dataset dataset = open({});
  const Batch whole = rows_of(dataset.train(), 17, {0, 7});
  for (const int ranks : {2, 3, 9}) {
    std::vector<std::int32_t> tokens;
    for (int rank = 0; rank < ranks; ++rank) {
      const Batch part = rows_of(dataset.train(), 17, even_part(7, ranks, rank));
      EXPECT_EQ(part.first_token, std::ssize(tokens));
      tokens.insert(tokens.end(), part.tokens.begin(), part.tokens.end());
    }
    EXPECT_EQ(tokens, whole.tokens);
  }
}

TEST_F(Windows, EvaluationScoresEachHeldOutTargetOnceAndTrainingSeesNone) {
  const Dataset dataset = open({.eval_fraction = 0.23}, 100);
  ASSERT_EQ(dataset.eval()->row_count(), 5);
  std::vector<std::int32_t> targets;
  for (std::int64_t position = 0; position < 5; position += 3) {
    for (int rank = 0; rank < 4; ++rank) {
      const Batch part = rows_of(*dataset.eval(), position, even_part(3, 4, rank));
      EXPECT_EQ(part.segment_offsets.back(), part.token_count());
      targets.insert(targets.end(), part.targets.begin(), part.targets.end());
    }
  }
  EXPECT_EQ(targets, counting<std::int32_t>(78, 22));
  EXPECT_EQ(std::ranges::max(rows_of(dataset.train(), 0, {0, 100}).targets), 75);
  EXPECT_EQ(dataset.summary(), "77 tokens for training, 23 for evaluation");
  EXPECT_EQ(open({}).eval(), nullptr);
}

}  // namespace
}  // namespace troupe::data
