#pragma once

#include <bit>
#include <cstdint>

namespace troupe {

/// The upper half of a float, for host code.
struct Bfloat16 {
  std::uint16_t bits = 0;

  /// Rounds to nearest, ties to even. A NaN stays a NaN.
  static constexpr Bfloat16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    const std::uint32_t rounded = is_nan ? wide | 0x400000U : wide + 0x7FFFU + (wide >> 16U & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16U)};
  }

  [[nodiscard]] constexpr float to_float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
  }
};

}  // namespace troupe
