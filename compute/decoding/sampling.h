// Choosing among a row of logits. Of two equal logits, the one with the lower id counts as higher.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/random.h"

namespace troupe::compute {

/// A model's output held a NaN or an infinity.
class NonFiniteError : public Error {
 public:
  using Error::Error;
};

/// Applied in this order, each to what the one before has left.
struct Sampling {
  /// Divides the logits. 0 takes the most likely token.
  double temperature = 0;
  /// Keeps this many of the most likely tokens. 0 keeps all.
  std::int64_t top_k = 0;
  /// Keeps the fewest most likely tokens whose probabilities add up to this.
  double top_p = 1;
};

struct Candidate {
  float logit = 0;
  std::int32_t token = 0;
};

/// The `count` highest logits, highest first. Throws NonFiniteError.
std::vector<Candidate> most_likely(std::span<const float> logits, std::int64_t count);

/// The log of the softmax's denominator, given the highest logit.
double log_partition(std::span<const float> logits, float highest);

/// Draws a token, as a function of its arguments alone. Takes time in proportion to the number of
/// logits. Throws NonFiniteError.
std::int32_t sample(std::span<const float> logits, const Sampling& sampling, RandomKey key);

}  // namespace troupe::compute
