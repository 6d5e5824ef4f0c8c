// For kernels in which a thread takes one pack of one row.
#pragma once

#include "compute/cuda/kernels/launch.cuh"
#include "compute/cuda/kernels/packs.cuh"

namespace troupe::compute::cuda {

struct Cell {
  std::int64_t row;
  std::int64_t col;
};

/// This thread's pack in a matrix of `cols` columns. The last threads get rows past its end.
template <int N>
__device__ __forceinline__ Cell own_cell(std::int64_t cols) {
  return {thread_number() * N / cols, thread_number() * N % cols};
}

/// Applies active dropout to the columns from `col` on.
template <int N>
__device__ __forceinline__ void drop(Floats<N>& values, const Dropout& dropout, RandomKey row_key,
                                     std::int64_t col) {
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    const bool kept = row_key.bits(static_cast<std::uint32_t>(col + i)) >= dropout.threshold();
    values.at[i] = kept ? values.at[i] * dropout.kept_scale() : 0;
  }
}

/// Zeros if `matrix` is absent.
template <int N, class T>
__device__ __forceinline__ Floats<N> load_optional(const Matrix& matrix, std::int64_t row,
                                                   std::int64_t col) {
  return matrix.data != nullptr ? load<N>(element<T>(matrix, row, col)) : Floats<N>{};
}

/// An fp32 matrix in the queue's scratch memory.
inline Matrix scratch_matrix(const Queue& queue, std::int64_t rows, std::int64_t cols) {
  return Matrix::dense(queue.scratch(rows * cols * sizeof(float)), DType::kFloat32, rows, cols);
}

}  // namespace troupe::compute::cuda
