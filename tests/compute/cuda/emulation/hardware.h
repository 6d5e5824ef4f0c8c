// What nvcc and compute/cuda/kernels/hardware.cuh give a kernel, for the host's compiler.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/bfloat16.h"
#include "tests/compute/cuda/emulation/threads.h"

namespace troupe::emulation {

/// cudaLaunchKernel, with the arguments already bound.
cudaError_t launch_kernel(const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                          cudaStream_t stream, std::function<void()> body);

// The instructions as the PTX manual defines them.
void ldmatrix(std::uint32_t* to, const void* row, bool transposed);
void mma(float* sums, const LaneWords& operands);
std::uint32_t cvt_e4m3(float value);

}  // namespace troupe::emulation

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define TROUPE_UNROLL
#define TROUPE_NO_UNROLL

namespace troupe::compute::cuda {

inline const uint3& threadIdx = emulation::running.thread;
inline const uint3& blockIdx = emulation::running.block;
inline const dim3& blockDim = emulation::running.block_size;
inline const dim3& gridDim = emulation::running.grid_size;

inline void __syncthreads(const std::source_location& where = std::source_location::current()) {
  emulation::sync_block(where);
}
inline void __syncwarp(const std::source_location& where = std::source_location::current()) {
  emulation::sync_warp(where);
}

template <class T>
T __shfl_xor_sync(unsigned /*whole_warp*/, T value, int distance) {
  emulation::LaneWords words{};
  std::memcpy(words.data(), &value, sizeof value);
  words = emulation::exchange_in_warp(words)[threadIdx.x % 32 ^ distance];
  std::memcpy(&value, words.data(), sizeof value);
  return value;
}

inline std::uint32_t __reduce_max_sync(unsigned /*whole_warp*/, std::uint32_t value) {
  for (const emulation::LaneWords& words : emulation::exchange_in_warp({value})) {
    value = std::max(value, words[0]);
  }
  return value;
}

inline std::uint32_t __vmaxu2(std::uint32_t a, std::uint32_t b) {
  return std::max(a & 0xFFFF0000U, b & 0xFFFF0000U) | std::max(a & 0xFFFFU, b & 0xFFFFU);
}

inline float __uint_as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t __float_as_uint(float value) { return std::bit_cast<std::uint32_t>(value); }
// NOLINTEND(readability-identifier-naming)

template <class Params>
cudaError_t start_kernel(void (*kernel)(Params), dim3 grid, dim3 block, std::size_t shared_bytes,
                         cudaStream_t stream, Params params) {
  return emulation::launch_kernel(reinterpret_cast<const void*>(kernel), grid, block, shared_bytes,
                                  stream, [=] { kernel(params); });
}

inline void* shared_memory() { return emulation::running.shared_memory; }

inline std::uint32_t round_pair(float low, float high) {
  return Bfloat16::from(low).bits | std::uint32_t{Bfloat16::from(high).bits} << 16U;
}

inline std::uint32_t round_to_fp8(float a, float b, float c, float d) {
  using emulation::cvt_e4m3;
  return cvt_e4m3(a) | cvt_e4m3(b) << 8U | cvt_e4m3(c) << 16U | cvt_e4m3(d) << 24U;
}

/// The bytes arrive as late as they may.
inline void start_copy(void* to, const void* from, bool real) {
  struct alignas(16) Bytes {
    std::array<std::byte, 16> bytes;
  };
  emulation::own_copies().emplace_back([to, source = real ? from : nullptr] {
    *static_cast<Bytes*>(to) = source != nullptr ? *static_cast<const Bytes*>(source) : Bytes{};
  });
}

inline void finish_copies() {
  for (const auto& copy : emulation::own_copies()) copy();
  emulation::own_copies().clear();
}

inline void load_matrices(std::uint32_t (&to)[4], const void* row) {
  emulation::ldmatrix(to, row, false);
}

inline void load_matrices_transposed(std::uint32_t (&to)[4], const void* row) {
  emulation::ldmatrix(to, row, true);
}

inline void multiply_fragments(float (&sums)[4], const std::uint32_t (&a)[4], std::uint32_t b_low,
                               std::uint32_t b_high) {
  emulation::mma(sums, {a[0], a[1], a[2], a[3], b_low, b_high});
}

}  // namespace troupe::compute::cuda
