// Tiles of matrices in shared memory, and a warp's results in registers.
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

}  // namespace troupe::compute::cuda
