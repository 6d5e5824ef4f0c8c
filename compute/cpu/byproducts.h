#pragma once

#include <algorithm>

#include "compute/cpu/kernels.h"
#include "compute/cpu/product.h"
#include "compute/cpu/team.h"

namespace troupe::compute::cpu {

/// Takes the Byproducts of a matrix a few rows at a time, right after a kernel has written them.
class ByproductTaker {
 public:
  explicit ByproductTaker(Team& team) : team_(team) {}

  /// Calls `write(part, rows)` for all rows of `matrix`, in rising order within each thread's part.
  template <class Write>
  void run(const Matrix& matrix, const Byproducts& wanted, const Write& write) {
    // Sums must not depend on what else is wanted, so only a right operand is cut in another way.
    const std::int64_t unit = wanted.rows.is_right ? kRows : 1;
    if (!wanted) return team_.split(matrix.rows, matrix.size(), write);
    const Matrix partials = begin(matrix);
    team_.split(ceil_div(matrix.rows, unit), matrix.size(), [&](int part, Range units) {
      const Matrix own = partials.slice_rows(part, 1);
      std::fill_n(own.as<float>(), own.cols, 0.0F);
      const std::int64_t last = std::min(units.end * unit, matrix.rows);
      for (std::int64_t first = units.begin * unit; first < last; first += kRows) {
        const Range rows{first, std::min(first + kRows, last)};
        write(part, rows);
        take(matrix, rows, wanted, own);
      }
    });
    end(matrix, wanted, partials);
  }

  /// The same for a `write(rows)` that keeps no sums, which any thread may then do.
  template <class Write>
  void run_rows(const Matrix& matrix, const Byproducts& wanted, const Write& write) {
    if (!wanted) return team_.split_rows(matrix, write);
    run(matrix, wanted, [&](int /*part*/, Range rows) { write(rows); });
  }

  /// As Backend::quantize_columns.
  void quantize_columns(const Matrix& in, const float* peaks, const Quantized& out);

 private:
  static constexpr std::int64_t kRows = 16;

  /// A row for each thread: its column sums, then its column peaks in bf16.
  Matrix begin(const Matrix& matrix);
  void take(const Matrix& matrix, Range rows, const Byproducts& wanted, const Matrix& own) const;
  void end(const Matrix& matrix, const Byproducts& wanted, const Matrix& partials) const;

  Team& team_;
  PerType<Kernels> kernels_{select_kernels};
  QuantizeKernels quantize_ = select_quantize_kernels();
  /// Apart from the team's, which the kernel that writes may use.
  Scratch scratch_;
};

}  // namespace troupe::compute::cpu
