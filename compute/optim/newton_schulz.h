// Takes a matrix X = U S V^T close to U V^T, by the quintic iteration of Jordan et al. (2024):
//
//   X <- X / |X|,  then repeatedly  X <- p(X X^T) X,  with  p(R) = a I + b R + c R^2.
//
// The Gram matrix R is taken on X's short side. Each p(R) commutes with R, so the next Gram matrix
// is p(R) R p(R), and a run of iterations needs X only at its two ends. That is cheaper once the
// long side is over 1.5 times the short one.
#pragma once

#include <array>
#include <cstdint>

#include "compute/backend.h"

namespace troupe::compute {

/// Owns the scratch memory for one matrix at a time.
class NewtonSchulz {
 public:
  /// The largest of the matrices to come.
  struct Bounds {
    std::int64_t elements = 0;
    std::int64_t short_side = 0;

    void cover(std::int64_t rows, std::int64_t cols);
  };

  NewtonSchulz(Backend& backend, DType precision, const Bounds& bounds, int iterations);

  /// A place for the matrix, for a caller that has none.
  [[nodiscard]] Matrix input(std::int64_t rows, std::int64_t cols) const;
  /// Overwrites the dense matrix `x`. The result is in `x` or, until the next call, in the scratch.
  Matrix run(Backend& backend, Matrix x) const;

  /// The multiplications in `run`.
  static double cost(std::int64_t rows, std::int64_t cols, DType precision, int iterations);

 private:
  /// The product of the factors of a run of `length` iterations from `x`.
  Matrix factors(Backend& backend, const Matrix& x, int length, bool normalizes) const;

  DType precision_;
  int iterations_;
  std::array<DeviceMemory, 2> rectangles_;
  std::array<DeviceMemory, 4> squares_;
  DeviceMemory fp32_square_;
  DeviceMemory inverse_norm_;
};

}  // namespace troupe::compute
