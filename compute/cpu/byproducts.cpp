#include "compute/cpu/byproducts.h"

namespace troupe::compute::cpu {
namespace {

std::uint16_t* peaks_in(const Matrix& partials, std::int64_t part) {
  return partials.slice_rows(part, 1).slice_cols(partials.cols / 3 * 2, 0).as<std::uint16_t>();
}

}  // namespace

Matrix ByproductTaker::begin(const Matrix& matrix) {
  const std::int64_t cols = round_up(matrix.cols, 32) / 2 * 3;
  return team_.scratch(cols * sizeof(float), scratch_).slice_cols(0, cols);
}

void ByproductTaker::take(const Matrix& matrix, Range rows, const Byproducts& wanted,
                          const Matrix& own) const {
  if (wanted.column_sums != nullptr) kernels_[matrix].sum_rows(matrix, rows, own.as<float>());
  std::uint16_t* peaks = wanted.column_peaks != nullptr ? peaks_in(own, 0) : nullptr;
  if (peaks != nullptr || wanted.rows) quantize_.rows(matrix, rows, peaks, wanted.rows);
}

void ByproductTaker::end(const Matrix& matrix, const Byproducts& wanted,
                         const Matrix& partials) const {
  if (wanted.column_sums != nullptr) {
    add_up(kernels_[partials], partials,
           {Matrix::dense(wanted.column_sums, DType::kFloat32, 1, matrix.cols)});
  }
  if (wanted.column_peaks == nullptr) return;
  std::uint16_t* peaks = peaks_in(partials, 0);
  const std::int64_t cols = matrix.cols;
  for (std::int64_t part = 1; part < partials.rows; ++part) {
    const std::uint16_t* other = peaks_in(partials, part);
#pragma omp simd
    for (std::int64_t i = 0; i < cols; ++i) peaks[i] = std::max(peaks[i], other[i]);
  }
  const Matrix merged = Matrix::dense(peaks, DType::kBfloat16, 1, cols);
  kernels_[merged].widen(merged, Matrix::dense(wanted.column_peaks, DType::kFloat32, 1, cols),
                         {0, 1});
}

void ByproductTaker::quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) {
  constexpr std::int64_t kLines = Int8Layout::kPanelCols;
  const Int8Layout layout(out);
  const std::int64_t sums = out.is_right ? round_up(out.lines, kLines) : 0;
  const Matrix partials = team_.scratch(sums * sizeof(std::int32_t) + 1);
  const auto excess_of = [&](int thread) {
    return partials.slice_rows(thread, 1).as<std::int32_t>();
  };
  for (int thread = 0; thread < team_.size(); ++thread) std::fill_n(excess_of(thread), sums, 0);

  // A thread's tasks lie in the rows that it has just written, and each is a panel's width of them.
  const std::int64_t panels = ceil_div(out.lines, kLines);
  const std::int64_t slabs = layout.panels.depth / kSlabWords;
  const std::int64_t bands = std::min<std::int64_t>(team_.size(), slabs);
  team_.share_tasks(bands * panels, in.size(), [&](int thread, std::int64_t task) {
    const std::int64_t line = task % panels * kLines;
    quantize_.columns(in, peaks, {line, std::min(line + kLines, out.lines)},
                      even_part(slabs, bands, task / panels), out, excess_of(thread));
  });
  std::fill_n(layout.excess, sums, 0);
  for (int thread = 0; thread < team_.size(); ++thread) {
    const std::int32_t* own = excess_of(thread);
#pragma omp simd
    for (std::int64_t i = 0; i < sums; ++i) layout.excess[i] += own[i];
  }
}

}  // namespace troupe::compute::cpu
