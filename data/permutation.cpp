#include "data/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace troupe::data {

// A Feistel network permutes the smallest power of four that holds `count`. Applying it again until
// the value is back in range leaves a permutation of the range.
std::int64_t permuted(std::int64_t index, std::int64_t count, RandomKey key) {
  constexpr std::uint64_t kRounds = 8;
  // Narrower halves favour some permutations over others.
  constexpr int kLeastHalfBits = 4;
  const auto limit = static_cast<std::uint64_t>(count);
  const int half = std::max(kLeastHalfBits, (64 - std::countl_zero(limit - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;

  auto value = static_cast<std::uint64_t>(index);
  do {
    std::uint64_t left = value >> half;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (key.fork(round).fork(right).state & mask));
    }
    value = left << half | right;
  } while (value >= limit);
  return static_cast<std::int64_t>(value);
}

}  // namespace troupe::data
