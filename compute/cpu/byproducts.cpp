#include "compute/cpu/byproducts.h"

namespace troupe::compute::cpu {

Matrix ByproductTaker::begin(const Matrix& matrix) {
  Matrix partials = team_.scratch(2 * round_up(matrix.cols, 16) * sizeof(float), scratch_);
  partials.cols = 2 * round_up(matrix.cols, 16);
  return partials;
}

void ByproductTaker::take(const Matrix& matrix, Range rows, const Byproducts& wanted,
                          const Matrix& own) const {
  if (wanted.column_sums != nullptr) kernels_[matrix].sum_rows(matrix, rows, own.as<float>());
  float* peaks = wanted.column_peaks != nullptr ? own.as<float>() + own.cols / 2 : nullptr;
  if (peaks != nullptr || wanted.rows) quantize_.rows(matrix, rows, peaks, wanted.rows);
}

void ByproductTaker::end(const Matrix& matrix, const Byproducts& wanted,
                         const Matrix& partials) const {
  if (wanted.column_sums != nullptr) {
    add_up(kernels_[partials], partials,
           {Matrix::dense(wanted.column_sums, DType::kFloat32, 1, matrix.cols)});
  }
  if (wanted.column_peaks == nullptr) return;
  std::fill_n(wanted.column_peaks, matrix.cols, 0.0F);
  for (std::int64_t part = 0; part < partials.rows; ++part) {
    quantize_.merge_peaks(partials.slice_rows(part, 1).as<float>() + partials.cols / 2, matrix.cols,
                          wanted.column_peaks);
  }
}

void ByproductTaker::quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) {
  const Int8Layout layout(out);
  const std::int64_t lines = out.is_right ? round_up(out.lines, 16) : 0;
  const Matrix partials = team_.scratch(lines * sizeof(std::int32_t) + 1);
  const auto excess_of = [&](int part) { return partials.slice_rows(part, 1).as<std::int32_t>(); };
  team_.split(layout.panels.depth / kSlabWords, in.size(), [&](int part, Range slabs) {
    std::fill_n(excess_of(part), lines, 0);
    quantize_.columns(in, peaks, slabs, out, excess_of(part));
  });
  std::fill_n(layout.excess, lines, 0);
  for (int part = 0; part < team_.size(); ++part) {
    const std::int32_t* own = excess_of(part);
    for (std::int64_t i = 0; i < lines; ++i) layout.excess[i] += own[i];
  }
}

}  // namespace troupe::compute::cpu
