// Products of tiles in shared memory: on the tensor cores for bf16, and in plain fp32 arithmetic
// for fp32. A warp multiplies its own 16 rows of the left tile.
#pragma once

#include "compute/cuda/kernels/tiles.cuh"

namespace troupe::compute::cuda {

/// sums += a * b, or a * b^T. `Depth` is the number of columns of `a`.
template <bool Transposed, int Cols, int Rows, int Depth, class Right>
__device__ __forceinline__ void multiply(Fragment<Cols>& sums, const Tile<Bfloat16, Rows, Depth>& a,
                                         const Right& b) {
  TROUPE_UNROLL
  for (int k = 0; k < Depth; k += 16) {
    std::uint32_t left[4];
    load_matrices(left, &a.at[warp() * kWarpRows + lane() % 16][k + lane() / 16 * 8]);
    TROUPE_UNROLL
    for (int group = 0; group < Fragment<Cols>::kGroups; group += 2) {
      // The two halves along k of one group of columns, then those of the next.
      std::uint32_t right[4];
      const int col = (group + lane() / 16) * 8;
      if constexpr (Transposed) {
        load_matrices(right, &b.at[col + lane() % 8][k + lane() / 8 % 2 * 8]);
      } else {
        load_matrices_transposed(right, &b.at[k + lane() % 16][col]);
      }
      multiply_fragments(sums.at[group], left, right[0], right[1]);
      multiply_fragments(sums.at[group + 1], left, right[2], right[3]);
    }
  }
}

template <bool Transposed, int Cols, int Rows, int Depth, class Right>
__device__ __forceinline__ void multiply(Fragment<Cols>& sums, const Tile<float, Rows, Depth>& a,
                                         const Right& b) {
  TROUPE_NO_UNROLL
  for (int k = 0; k < Depth; k += 4) {
    const Floats<4> left[2] = {load<4>(&a.at[sums.row(0)][k]), load<4>(&a.at[sums.row(1)][k])};
    TROUPE_UNROLL
    for (int group = 0; group < Fragment<Cols>::kGroups; ++group) {
      const int col = sums.col(group);
      Floats<4> right[2];
      if constexpr (Transposed) {
        right[0] = load<4>(&b.at[col][k]);
        right[1] = load<4>(&b.at[col + 1][k]);
      } else {
        TROUPE_UNROLL
        for (int step = 0; step < 4; ++step) {
          const Floats<2> pair = load<2>(&b.at[k + step][col]);
          right[0].at[step] = pair.at[0];
          right[1].at[step] = pair.at[1];
        }
      }
      TROUPE_UNROLL
      for (int i = 0; i < 16; ++i) {
        const int result = i % 4;
        sums.at[group][result] += left[result / 2].at[i / 4] * right[result % 2].at[i / 4];
      }
    }
  }
}

}  // namespace troupe::compute::cuda
