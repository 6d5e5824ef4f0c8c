// Counter-based random numbers: a value is a pure function of a key and an index, so any rank,
// thread or device can draw any part of a stream. Changing these functions changes every run.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/portable.h"

namespace troupe {

/// 32 random bits from the two halves of a key and an index.
/// `Bits` is std::uint32_t or a SIMD vector of them.
template <class Bits>
TROUPE_PORTABLE Bits random_bits(Bits key_low, Bits key_high, Bits index) {
  Bits x = index + key_low;
  x = (x ^ (x >> 16U)) * Bits(0x7FEB352DU);
  x = (x ^ (x >> 15U) ^ key_high) * Bits(0x846CA68BU);
  return x ^ (x >> 16U);
}

/// Names one stream. Derive independent ones with `fork`.
struct RandomKey {
  std::uint64_t state = 0;

  /// The stream numbered `index` below this one (the SplitMix64 finalizer).
  [[nodiscard]] TROUPE_PORTABLE constexpr RandomKey fork(std::uint64_t index) const {
    std::uint64_t x = state + (index + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
    return {x ^ (x >> 31U)};
  }

  /// The stream called `name` below this one.
  [[nodiscard]] constexpr RandomKey named(std::string_view name) const {
    RandomKey key = *this;
    for (const char letter : name) key = key.fork(static_cast<unsigned char>(letter));
    return key;
  }

  [[nodiscard]] TROUPE_PORTABLE std::uint32_t low() const {
    return static_cast<std::uint32_t>(state);
  }
  [[nodiscard]] TROUPE_PORTABLE std::uint32_t high() const {
    return static_cast<std::uint32_t>(state >> 32U);
  }

  template <class Bits>
  [[nodiscard]] TROUPE_PORTABLE Bits bits(Bits index) const {
    return random_bits(Bits(low()), Bits(high()), index);
  }
};

/// The root of all of a run's streams.
constexpr RandomKey key_from_seed(std::uint64_t seed) { return RandomKey{}.fork(seed); }

}  // namespace troupe
