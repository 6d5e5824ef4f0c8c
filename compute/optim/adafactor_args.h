// The operands and the arithmetic of Adafactor's kernel, for both back ends.
//
// The second moment of a matrix's gradient is estimated as row[r] * column[c] / mean(row), from
// running means of the squares along each row and column. A rank holds only some rows, so an update
// has three stages, with a sum over the ranks after the first and after the second.
#pragma once

#include <cmath>
#include <cstdint>

#include "compute/formulas.h"
#include "compute/matrix.h"

namespace troupe::compute {

enum class AdafactorStage : std::uint8_t {
  /// Advances `row_moments`, and writes this rank's part of `column_totals`.
  kMoments,
  /// Writes `column_moments`, `column_factors` and `row_squares`.
  kMeasure,
  /// Changes `weights` and `rounded`.
  kApply,
};

/// The change to one weight, before clipping and the learning rate.
TROUPE_PORTABLE float adafactor_update(float gradient, float row_factor, float column_factor) {
  return gradient * column_factor * row_factor;
}

struct AdafactorMove {
  float kept;
  float rate;

  [[nodiscard]] TROUPE_PORTABLE float apply(float weight, float update) const {
    return weight * kept - rate * update;
  }
};

/// One stage, on this rank's rows of one matrix. Nothing is written if `plan->skip` is set.
/// Sets `plan->wrote_non_finite` if a weight or moment is not finite.
struct AdafactorArgs {
  /// Added to each square, so that no moment is 0.
  static constexpr double kEpsilon = 1e-30;

  AdafactorStage stage = AdafactorStage::kMoments;
  /// Both fp32. The gradient is that of the summed loss. A vector is one column.
  Matrix gradients;
  Matrix weights;
  /// Optional: receives the new weights in bf16.
  Matrix rounded;
  /// Of the whole matrix.
  std::int64_t all_rows = 0;
  /// False for a vector, whose `column_totals` is `row_total`: its estimate is then its row moment.
  bool factored = true;

  /// The state. Only one rank has the columns'.
  float* row_moments = nullptr;
  float* column_moments = nullptr;

  /// Sums over the ranks. Per column, its new moment times `all_rows`; the sum of the new
  /// `row_moments`; and, for the last stage, the sum of `row_squares`.
  double* column_totals = nullptr;
  double* row_total = nullptr;
  double* update_squares = nullptr;

  float* column_factors = nullptr;
  /// Per row, the sum of the squares of its updates.
  float* row_squares = nullptr;

  float weight_decay = 0;
  UpdatePlan* plan = nullptr;

  /// The weight of this step in the running means, which needs no correction for their start.
  [[nodiscard]] TROUPE_PORTABLE float new_share() const {
    return powf(static_cast<float>(plan->updates), -0.8F);
  }

  // In these two, `squares` sums the scaled gradient's squares along this rank's part of the row or
  // column, and `share` is `new_share()`.

  /// Tells whether the new moment is finite.
  [[nodiscard]] TROUPE_PORTABLE bool advance_row(std::int64_t row, double squares,
                                                 float share) const {
    const double mean = squares / static_cast<double>(gradients.cols) + kEpsilon;
    row_moments[row] = static_cast<float>((1.0 - share) * row_moments[row] + share * mean);
    return row_moments[row] * 0 == 0;
  }

  TROUPE_PORTABLE void contribute_column(std::int64_t col, double squares, float share) const {
    const double old = column_moments != nullptr ? column_moments[col] : 0;
    column_totals[col] = (1.0 - share) * old * static_cast<double>(all_rows) +
                         share * (squares + kEpsilon * static_cast<double>(gradients.rows));
  }

  /// Tells whether the new moment is finite.
  [[nodiscard]] TROUPE_PORTABLE bool finish_column(std::int64_t col) const {
    const auto moment = static_cast<float>(column_totals[col] / static_cast<double>(all_rows));
    if (column_moments != nullptr) column_moments[col] = moment;
    column_factors[col] = plan->gradient_scale / sqrtf(moment);
    return moment * 0 == 0;
  }

  /// The roots are taken apart, as the moments' ratio can leave fp32's range.
  [[nodiscard]] TROUPE_PORTABLE float row_factor(std::int64_t row) const {
    const auto mean = static_cast<float>(*row_total / static_cast<double>(all_rows));
    return sqrtf(mean) / sqrtf(row_moments[row]);
  }

  /// Clips the whole matrix's update to a root mean square of 1.
  [[nodiscard]] TROUPE_PORTABLE AdafactorMove move() const {
    const auto mean =
        static_cast<float>(*update_squares / static_cast<double>(all_rows * gradients.cols));
    return {1 - plan->learning_rate * weight_decay,
            plan->learning_rate / (mean < 1 ? 1 : sqrtf(mean))};
  }
};

}  // namespace troupe::compute
