// Starting a kernel, and threads working together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "compute/cuda/kernels.h"
#include "compute/cuda/kernels/hardware.cuh"
#include "compute/cuda/status.h"
#include "core/shape.h"

namespace troupe::compute::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;
/// Threads in a block, where a kernel has no reason for another number.
constexpr int kBlock = 256;

struct Grid {
  std::int64_t blocks = 1;
  std::int64_t threads = kBlock;
  std::size_t shared_bytes = 0;
  /// Along y: at most 65,535.
  std::int64_t layers = 1;
};

inline Grid thread_per_item(std::int64_t items) { return {.blocks = ceil_div(items, kBlock)}; }

/// How many of the grid's blocks can run together, if registers allow each multiprocessor
/// `threads`.
inline std::int64_t resident_blocks(const Queue& queue, const Grid& grid, std::int64_t threads) {
  constexpr std::int64_t kMostBlocks = 16;
  // The driver takes this much for each block.
  constexpr std::size_t kReserved = 1024;
  const auto by_memory =
      static_cast<std::int64_t>((queue.shared_bytes + kReserved) / (grid.shared_bytes + kReserved));
  return queue.multiprocessors * std::min({kMostBlocks, threads / grid.threads, by_memory});
}

template <class Params>
void launch(const Queue& queue, void (*kernel)(Params), const Grid& grid,
            const std::type_identity_t<Params>& params) {
  constexpr std::size_t kSharedWithoutAsking = 48 << 10;
  if (grid.shared_bytes > kSharedWithoutAsking) {
    // Always the same limit, so that it never falls below what a recorded launch needs.
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(queue.shared_bytes)),
          "give a kernel its shared memory");
  }
  check(start_kernel(kernel, dim3(grid.blocks, grid.layers), dim3(grid.threads), grid.shared_bytes,
                     queue.stream, params),
        "start a kernel");
}

template <class Layout>
__device__ __forceinline__ Layout& shared_as() {
  return *static_cast<Layout*>(shared_memory());
}

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ __forceinline__ int warp_count() { return static_cast<int>(blockDim.x / kWarp); }

/// Among all threads along x.
__device__ __forceinline__ std::int64_t thread_number() {
  return static_cast<std::int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// A kernel between two products goes from the last rows to the first. The cache then still holds
// the first that it reads, and the last that it writes are the first that the next product reads.

__device__ __forceinline__ std::int64_t block_from_last() { return gridDim.x - 1 - blockIdx.x; }

/// The first row of this block's first band of `Rows` rows. Negative if it has none.
template <int Rows>
__device__ __forceinline__ std::int64_t last_band_first(std::int64_t rows) {
  return ((rows - 1) / Rows - blockIdx.x) * Rows;
}

template <class T>
__device__ __forceinline__ T smaller(T a, T b) {
  return b < a ? b : a;
}

struct Plus {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaNs.
struct Largest {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines the values of each run of `Lanes` lanes, and gives each of them the same bits.
template <int Lanes = kWarp, class T, class Combine>
__device__ __forceinline__ T across_lanes(T value, Combine combine) {
  TROUPE_UNROLL
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// Gives every thread the block's result. `per_warp` is shared memory that no other call uses.
template <class T, class Combine>
__device__ __forceinline__ T across_block(T value, Combine combine, T* per_warp) {
  value = across_lanes(value, combine);
  if (lane() == 0) per_warp[warp()] = value;
  __syncthreads();
  T result = per_warp[0];
  for (int other = 1; other < warp_count(); ++other) result = combine(result, per_warp[other]);
  return result;
}

}  // namespace troupe::compute::cuda
