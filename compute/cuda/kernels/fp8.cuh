// Peaks, and rounding to fp8.
#pragma once

#include "compute/cuda/fp8_lines.h"
#include "compute/cuda/kernels/packs.cuh"

namespace troupe::compute::cuda {

/// The bf16 values in a pack.
constexpr int kOctet = kPackWidth<Bfloat16>;

// Without its sign, a float's bits rise with its magnitude, and a NaN's are the highest. So peaks
// are taken of whole numbers, and keep NaNs.

__device__ __forceinline__ float larger_magnitude(float a, float b) {
  const std::uint32_t first = __float_as_uint(a) & 0x7FFFFFFFU;
  const std::uint32_t second = __float_as_uint(b) & 0x7FFFFFFFU;
  return __uint_as_float(first < second ? second : first);
}

/// Of two bf16 values at once. `peaks` has no signs.
__device__ __forceinline__ std::uint32_t raise_peaks(std::uint32_t peaks, std::uint32_t pair) {
  return __vmaxu2(peaks, pair & 0x7FFF7FFFU);
}

/// Exact for a power of two. A NaN gives some number, and spoils products as their scale.
__device__ __forceinline__ float inverse_of_scale(float scale) {
  return __uint_as_float(0x7F000000U - __float_as_uint(scale));
}

/// The eight bf16 values from `col` on, with zeros past the row's end. `N` is the matrix's widest
/// access.
template <int N>
__device__ __forceinline__ Pack<Bfloat16, kOctet> load_octet(const Matrix& matrix, std::int64_t row,
                                                             int col) {
  Pack<Bfloat16, kOctet> pack{};
  const auto cols = static_cast<int>(matrix.cols);
  if constexpr (N == kOctet) {
    if (col < cols) pack = load_pack<N>(element<Bfloat16>(matrix, row, col));
  } else {
    TROUPE_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      if (col + i >= cols) continue;
      const std::uint32_t bits = load_pack<1>(element<Bfloat16>(matrix, row, col + i)).words[0];
      pack.words[i / 2] |= bits << (i % 2 * 16);
    }
  }
  return pack;
}

using Fp8Pack = Pack<std::uint8_t, kPackBytes>;

}  // namespace troupe::compute::cuda
