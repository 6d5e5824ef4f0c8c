#include "compute/decoding/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace troupe::compute {
namespace {

struct Weighted : Candidate {
  /// In proportion to its probability; 1 for the most likely token.
  float weight = 0;
};

constexpr auto kIsLikelier = [](const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

double total_weight(std::span<const Weighted> tokens) {
  double total = 0;
  for (const Weighted& token : tokens) total += token.weight;
  return total;
}

/// Drops all but the fewest most likely tokens that have `share` of the weight. Keeps their order.
void keep_nucleus(std::vector<Weighted>& tokens, double share) {
  const double total = total_weight(tokens);
  // If a token this light were kept, those from it on would weigh less than what must be dropped.
  const double least = (1 - share) * total / static_cast<double>(tokens.size());
  std::erase_if(tokens, [&](const Weighted& token) { return token.weight < least; });

  // Halves the range that holds the nucleus's last token, which spares a sort.
  std::vector<Weighted> ranked = tokens;
  std::span<Weighted> open(ranked);
  double missing = share * total;
  while (open.size() > 1) {
    const std::span<Weighted> likelier = open.first(open.size() / 2);
    std::nth_element(open.begin(), likelier.end(), open.end(), kIsLikelier);
    const double weight = total_weight(likelier);
    if (weight >= missing) {
      open = likelier;
    } else {
      missing -= weight;
      open = open.subspan(likelier.size());
    }
  }
  std::erase_if(tokens, [&](const Weighted& token) { return kIsLikelier(open.front(), token); });
}

}  // namespace

std::vector<Candidate> most_likely(std::span<const float> logits, std::int64_t count) {
  std::vector<Candidate> best;
  // Only a logit above this can be among the best.
  float bar = -std::numeric_limits<float>::infinity();
  const auto prune = [&] {
    const auto last = best.begin() + std::min(count, std::ssize(best)) - 1;
    std::nth_element(best.begin(), last, best.end(), kIsLikelier);
    bar = last->logit;
    best.erase(last + 1, best.end());
  };
  for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
    const float logit = logits[token];
    if (!std::isfinite(logit)) {
      throw NonFiniteError("the model's logits are not finite, so no token can be chosen");
    }
    if (logit <= bar) continue;
    best.push_back({logit, token});
    if (std::ssize(best) / 2 >= count) prune();
  }
  prune();
  std::ranges::sort(best, kIsLikelier);
  return best;
}

double log_partition(std::span<const float> logits, float highest) {
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  return highest + std::log(total);
}

std::int32_t sample(std::span<const float> logits, const Sampling& sampling, RandomKey key) {
  if (sampling.temperature == 0) return most_likely(logits, 1).front().token;

  const bool keeps_all = sampling.top_k == 0 || sampling.top_k >= std::ssize(logits);
  const std::vector<Candidate> best = most_likely(logits, keeps_all ? 1 : sampling.top_k);
  std::vector<Weighted> tokens(keeps_all ? logits.size() : best.size());
  for (std::int32_t i = 0; i < std::ssize(tokens); ++i) {
    const Candidate candidate = keeps_all ? Candidate{logits[i], i} : best[i];
    // e to the power of this is 0 as a float, and far lower values do not fit one.
    constexpr double kLowest = -200;
    const double power = (candidate.logit - best.front().logit) / sampling.temperature;
    tokens[i] = {candidate, std::exp(static_cast<float>(std::max(power, kLowest)))};
  }
  if (sampling.top_p < 1) keep_nucleus(tokens, sampling.top_p);

  const double uniform = std::ldexp(static_cast<double>(key.state >> 11U), -53);
  double left = uniform * total_weight(tokens);
  for (const Weighted& token : tokens) {
    left -= token.weight;
    if (left < 0) return token.token;
  }
  return best.front().token;
}

}  // namespace troupe::compute
