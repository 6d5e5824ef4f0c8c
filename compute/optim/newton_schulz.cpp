#include "compute/optim/newton_schulz.h"

#include <algorithm>
#include <utility>

#include "compute/optim/muon_args.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

/// Each iteration of a run multiplies the rounding errors in R's small eigenvalues by a^2, or about
/// 12. A longer run in bf16 could take a singular value past 1.26, from where it grows without end.
int longest_run(std::int64_t rows, std::int64_t cols, DType precision) {
  if (2 * std::max(rows, cols) <= 3 * std::min(rows, cols)) return 1;
  return precision == DType::kFloat32 ? 3 : 2;
}

}  // namespace

void NewtonSchulz::Bounds::cover(std::int64_t rows, std::int64_t cols) {
  elements = std::max(elements, rows * cols);
  short_side = std::max(short_side, std::min(rows, cols));
}

NewtonSchulz::NewtonSchulz(Backend& backend, DType precision, const Bounds& bounds, int iterations)
    : precision_(precision), iterations_(iterations) {
  if (bounds.elements == 0) return;
  const std::int64_t square = bounds.short_side * bounds.short_side;
  for (DeviceMemory& memory : rectangles_) {
    memory = allocate_zeros(backend, bounds.elements * size_of(precision));
  }
  for (DeviceMemory& memory : squares_) memory = backend.allocate(square * size_of(precision));
  fp32_square_ = backend.allocate(square * sizeof(float));
  inverse_norm_ = backend.allocate(sizeof(float));
}

Matrix NewtonSchulz::input(std::int64_t rows, std::int64_t cols) const {
  return Matrix::dense(rectangles_[0].get(), precision_, rows, cols);
}

Matrix NewtonSchulz::run(Backend& backend, Matrix x) const {
  Matrix next = Matrix::dense(rectangles_[1].get(), precision_, x.rows, x.cols);
  const int longest = longest_run(x.rows, x.cols, precision_);
  for (int done = 0; done < iterations_; done += longest) {
    const Matrix product = factors(backend, x, std::min(longest, iterations_ - done), done == 0);
    backend.matmul(x.rows > x.cols ? MatmulArgs{x, product, next} : MatmulArgs{product, x, next});
    std::swap(x, next);
  }
  return x;
}

Matrix NewtonSchulz::factors(Backend& backend, const Matrix& x, int length, bool normalizes) const {
  const bool is_tall = x.rows > x.cols;
  const std::int64_t side = is_tall ? x.cols : x.rows;
  const auto square = [&](std::size_t i) {
    return Matrix::dense(squares_.at(i).get(), precision_, side, side);
  };
  const Matrix wide = Matrix::dense(fp32_square_.get(), DType::kFloat32, side, side);
  const Matrix gram = square(0);
  Matrix factor = square(1);
  Matrix product = square(2);
  Matrix spare = square(3);
  float* inverse_norm = normalizes ? reinterpret_cast<float*>(inverse_norm_.get()) : nullptr;

  backend.matmul({x, x, normalizes ? wide : gram, is_tall, !is_tall});
  if (normalizes) backend.muon({MuonNormalization{wide, gram, inverse_norm}});
  for (int i = 0; i < length; ++i) {
    const bool is_last = i + 1 == length;
    backend.matmul({gram, gram, wide});
    // Only the product takes the last factor, which can therefore carry X's normalization.
    backend.muon({MuonFactor{gram, wide, factor, is_last ? inverse_norm : nullptr}});
    if (!is_last) {
      backend.matmul({factor, gram, spare});
      backend.matmul({spare, factor, gram});
    }
    if (i > 0) backend.matmul({product, factor, spare});
    std::swap(product, i > 0 ? spare : factor);
  }
  return product;
}

double NewtonSchulz::cost(std::int64_t rows, std::int64_t cols, DType precision, int iterations) {
  const auto side = static_cast<double>(std::min(rows, cols));
  const auto runs = static_cast<double>(ceil_div(iterations, longest_run(rows, cols, precision)));
  return side * side *
         (2 * runs * static_cast<double>(std::max(rows, cols)) +
          (4 * iterations - 3 * runs) * side);
}

}  // namespace troupe::compute
