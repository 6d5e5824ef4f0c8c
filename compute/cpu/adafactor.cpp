// Each stage is one simple pass over the gradient, so the compiler's own vectors are enough.
#include "compute/cpu/adafactor.h"

#include <algorithm>
#include <atomic>

#include "compute/cpu/each_isa.h"
#include "compute/optim/adafactor_args.h"
#include "core/bfloat16.h"

namespace troupe::compute::cpu {
namespace {

template <class T>
T* row_start(const Matrix& matrix, std::int64_t row) {
  return matrix.slice_rows(row, 1).as<T>();
}

/// Returns the sum of the scaled row's squares, and adds each to its column's.
TROUPE_FOR_EACH_ISA double add_squares(const float* gradients, std::int64_t cols, float scale,
                                       double* columns) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t col = 0; col < cols; ++col) {
    const double value = gradients[col] * scale;
    squares += value * value;
    columns[col] += value * value;
  }
  return squares;
}

TROUPE_FOR_EACH_ISA void measure_row(const AdafactorArgs& args, std::int64_t row) {
  const std::int64_t cols = args.gradients.cols;
  const auto* gradients = row_start<const float>(args.gradients, row);
  const float* factors = args.column_factors;
  const float row_factor = args.row_factor(row);
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t col = 0; col < cols; ++col) {
    const float update = adafactor_update(gradients[col], row_factor, factors[col]);
    squares += update * update;
  }
  args.row_squares[row] = squares;
}

/// Tells whether the new weights are finite.
TROUPE_FOR_EACH_ISA bool move_row(const AdafactorArgs& args, std::int64_t row, AdafactorMove move) {
  const std::int64_t cols = args.gradients.cols;
  const auto* gradients = row_start<const float>(args.gradients, row);
  auto* weights = row_start<float>(args.weights, row);
  const float* factors = args.column_factors;
  const float row_factor = args.row_factor(row);
  // x * 0 is 0 for a finite x, and NaN for any other.
  float taint = 0;
#pragma omp simd reduction(+ : taint)
  for (std::int64_t col = 0; col < cols; ++col) {
    weights[col] =
        move.apply(weights[col], adafactor_update(gradients[col], row_factor, factors[col]));
    taint += weights[col] * 0;
  }
  if (args.rounded) {
    auto* rounded = row_start<Bfloat16>(args.rounded, row);
    for (std::int64_t col = 0; col < cols; ++col)
      rounded[col].bits = Bfloat16::from(weights[col]).bits;
  }
  return taint == 0;
}

bool advance_moments(Team& team, const AdafactorArgs& args) {
  const std::int64_t cols = args.gradients.cols;
  const float share = args.new_share();
  const Matrix by_part = team.scratch(cols * sizeof(double));
  std::atomic<bool> finite = true;
  team.split(args.gradients.rows, args.gradients.size(), [&](int part, Range rows) {
    auto* columns = row_start<double>(by_part, part);
    std::fill_n(columns, cols, 0);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const double squares = add_squares(row_start<const float>(args.gradients, row), cols,
                                         args.plan->gradient_scale, columns);
      if (!args.advance_row(row, squares, share)) finite = false;
    }
  });
  for (std::int64_t col = 0; args.factored && col < cols; ++col) {
    double squares = 0;
    for (int part = 0; part < team.size(); ++part) squares += row_start<double>(by_part, part)[col];
    args.contribute_column(col, squares, share);
  }
  return finite;
}

bool measure(const Team& team, const AdafactorArgs& args) {
  bool finite = true;
  for (std::int64_t col = 0; col < args.gradients.cols; ++col)
    finite = args.finish_column(col) && finite;
  team.split_rows(args.gradients, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) measure_row(args, row);
  });
  return finite;
}

bool move_weights(const Team& team, const AdafactorArgs& args) {
  const AdafactorMove move = args.move();
  std::atomic<bool> finite = true;
  team.split_rows(args.gradients, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if (!move_row(args, row, move)) finite = false;
    }
  });
  return finite;
}

}  // namespace

void adafactor(Team& team, const AdafactorArgs& args) {
  if (args.plan->skip != 0) return;
  bool finite = true;
  switch (args.stage) {
    case AdafactorStage::kMoments:
      finite = advance_moments(team, args);
      break;
    case AdafactorStage::kMeasure:
      finite = measure(team, args);
      break;
    case AdafactorStage::kApply:
      finite = move_weights(team, args);
      break;
  }
  if (!finite) args.plan->wrote_non_finite = 1;
}

}  // namespace troupe::compute::cpu
