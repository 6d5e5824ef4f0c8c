#include "training/hub/numbers.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/bfloat16.h"

namespace troupe::training::hub {
namespace {

// The compiler's _Float16 takes a library call for each number unless the build requires F16C.
// These forms have no branches, so they are vectorized, and no denormal float appears in them.

constexpr std::uint32_t kFloatInfinity = 0x7F800000;
constexpr std::uint32_t kHalfInfinity = 0x7C00;
/// The difference of the two exponents' biases, and fp16's least normal number, as floats' bits.
constexpr std::uint32_t kRebias = (127U - 15U) << 23U;
constexpr std::uint32_t kLeastNormalHalf = (127U - 14U) << 23U;

std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

float from_half(std::uint32_t half) {
  const std::uint32_t size = half & 0x7FFFU;
  const std::uint32_t normal = (size << 13U) + (size >= kHalfInfinity ? 2 * kRebias : kRebias);
  const std::uint32_t tiny =
      bits_of(static_cast<float>(static_cast<std::int32_t>(size)) * 0x1p-24F);
  return std::bit_cast<float>((size < 0x400U ? tiny : normal) | (half & 0x8000U) << 16U);
}

/// A NaN becomes an infinity.
std::uint16_t to_half(float value) {
  const std::uint32_t size = bits_of(value) & 0x7FFFFFFFU;
  const std::uint32_t normal = (size - kRebias + 0xFFFU + (size >> 13U & 1U)) >> 13U;
  // Floats near 0.5 are 2^-24 apart, as fp16's smallest are, so the addition does the rounding.
  const std::uint32_t tiny = bits_of(std::bit_cast<float>(size) + 0.5F) - bits_of(0.5F);
  const std::uint32_t half = size < kLeastNormalHalf ? tiny : std::min(normal, kHalfInfinity);
  return static_cast<std::uint16_t>(half | (bits_of(value) >> 16U & 0x8000U));
}

template <class Bits, class Convert>
bool narrow_each(std::span<const float> from, std::byte* to, Bits infinity, Convert convert) {
  auto* out = reinterpret_cast<Bits*>(to);
  Bits largest = 0;
  for (std::size_t i = 0; i < from.size(); ++i) {
    out[i] = convert(from[i]);
    largest = std::max<Bits>(largest, out[i] & infinity);
  }
  return largest != infinity;
}

}  // namespace

bool is_weight_type(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kBfloat16 || dtype == DType::kFloat16;
}

void widen(DType dtype, std::span<const std::byte> from, std::span<float> to) {
  const std::span halves(reinterpret_cast<const std::uint16_t*>(from.data()), to.size());
  if (dtype == DType::kFloat32) {
    std::memcpy(to.data(), from.data(), from.size());
  } else if (dtype == DType::kBfloat16) {
    std::ranges::transform(halves, to.begin(), [](auto bits) { return Bfloat16{bits}.to_float(); });
  } else {
    std::ranges::transform(halves, to.begin(), [](auto bits) { return from_half(bits); });
  }
}

bool narrow(std::span<const float> from, DType dtype, std::span<std::byte> to) {
  if (dtype == DType::kFloat32) {
    return narrow_each(from, to.data(), kFloatInfinity, [](float x) { return bits_of(x); });
  }
  if (dtype == DType::kBfloat16) {
    return narrow_each<std::uint16_t>(from, to.data(), kFloatInfinity >> 16U,
                                      [](float x) { return Bfloat16::from(x).bits; });
  }
  return narrow_each<std::uint16_t>(from, to.data(), kHalfInfinity,
                                    [](float x) { return to_half(x); });
}

void transpose(const float* from, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               float* to) {
  constexpr std::int64_t kBand = 16;  // Fills whole cache lines of `to`.
  for (std::int64_t first = 0; first < rows; first += kBand) {
    const std::int64_t end = std::min(first + kBand, rows);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < end; ++row) {
        to[column * rows + row] = from[row * stride + column];
      }
    }
  }
}

}  // namespace troupe::training::hub
