// Products of tiles in shared memory: on the tensor cores for bf16, and in plain fp32 arithmetic
// for fp32. A warp multiplies its own 16 rows of the left tile.
#pragma once

#include "compute/cuda/kernels/launch.cuh"
#include "compute/cuda/kernels/packs.cuh"

namespace troupe::compute::cuda {

constexpr int kWarpRows = 16;

/// The extra pack puts the same column of eight rows in different banks.
template <class T, int Rows, int Cols>
struct alignas(kPackBytes) Tile {
  T at[Rows][Cols + kPackWidth<T>];
};

/// One lane's part of a warp's 16 x Cols results, laid out as the tensor cores leave them: in each
/// group of 8 columns, two neighbours in each of two rows.
template <int Cols>
struct Fragment {
  static constexpr int kGroups = Cols / 8;

  float at[kGroups][4];

  /// `half` says which of the lane's two rows. The result is among the block's rows.
  __device__ __forceinline__ static int row(int half) {
    return warp() * kWarpRows + half * 8 + lane() / 4;
  }
  /// The first of the two neighbours.
  __device__ __forceinline__ static int col(int group) { return group * 8 + lane() % 4 * 2; }

  /// Calls `visit(value, half, col)` for each value.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
    each_with(*this, [&](float& value, float&, int half, int c) { visit(value, half, c); });
  }

  /// Calls `visit(value, other's value, half, col)` for each value.
  template <class Visit>
  __device__ __forceinline__ void each_with(Fragment& other, Visit visit) {
    TROUPE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      TROUPE_UNROLL
      for (int i = 0; i < 4; ++i) {
        visit(at[group][i], other.at[group][i], i / 2, col(group) + i % 2);
      }
    }
  }
};

/// A rectangle of a matrix. It is not empty, and may be larger than a tile.
struct Window {
  std::int64_t first_row;
  int rows;
  int first_col;
  int cols;
};

/// Fills what lies outside the window with zeros. The whole block takes part, and the tile is ready
/// after `finish_copies` and a barrier. `packs` says that the window's rows are whole, aligned
/// packs.
template <class T, int Rows, int Cols>
__device__ __forceinline__ void load_tile(Tile<T, Rows, Cols>& tile, const Matrix& matrix,
                                          const Window& window, bool packs) {
  const T* corner = element<T>(matrix, window.first_row, window.first_col);
  const unsigned width = packs ? kPackWidth<T> : 1;
  TROUPE_NO_UNROLL
  for (unsigned at = threadIdx.x * width; at < Rows * Cols; at += blockDim.x * width) {
    const auto row = static_cast<int>(at / Cols);
    const auto col = static_cast<int>(at % Cols);
    const bool inside = row < window.rows && col < window.cols;
    const T* from = inside ? corner + row * matrix.stride + col : corner;
    if (packs) {
      start_copy(&tile.at[row][col], from, inside);
    } else {
      store_pack(&tile.at[row][col], inside ? load_pack<1>(from) : Pack<T, 1>{});
    }
  }
}

/// Makes a warp's results the left operand of its next product.
template <class T, int Rows, int Cols>
__device__ __forceinline__ void store_tile(Tile<T, Rows, Cols>& tile, const Fragment<Cols>& from) {
  __syncwarp();
  TROUPE_UNROLL
  for (int group = 0; group < Fragment<Cols>::kGroups; ++group) {
    TROUPE_UNROLL
    for (int half = 0; half < 2; ++half) {
      store(&tile.at[from.row(half)][from.col(group)],
            Floats<2>{{from.at[group][2 * half], from.at[group][2 * half + 1]}});
    }
  }
  __syncwarp();
}

/// Writes the results that lie inside the window, times `factor`.
template <class T, int Cols>
__device__ __forceinline__ void store_window(const Matrix& matrix, const Window& window,
                                             Fragment<Cols>& from, float factor) {
  T* corner = element<T>(matrix, window.first_row, window.first_col);
  from.each([&](float value, int half, int col) {
    const int row = from.row(half);
    if (row >= window.rows || col >= window.cols) return;
    store_one(corner + row * matrix.stride + col, value * factor);
  });
}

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
