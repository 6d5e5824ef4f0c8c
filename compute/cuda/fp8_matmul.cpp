#include "compute/cuda/fp8_matmul.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

/// Of every pointer and row in an fp8 product, in bytes.
constexpr std::int64_t kAlignment = 16;
/// A product that is scaled afterwards takes this share of the GPU's memory at most.
constexpr std::int64_t kUnscaledShare = 2048;

bool is_aligned(const Matrix& matrix) {
  const auto bytes = (matrix.cols | matrix.stride) * size_of(matrix.dtype);
  return (reinterpret_cast<std::uintptr_t>(matrix.data) | bytes) % kAlignment == 0;
}

Matrix matrix_of(const Fp8Lines& lines, std::int64_t first, std::int64_t count) {
  return Matrix::dense(lines.values + first * lines.depth, DType::kFloat8E4m3fn, count,
                       lines.depth);
}

/// In bands of rows: the sums of the padded operands go to scratch memory, and a kernel finishes.
void multiply_then_scale(Multiplier& multiplier, const QuantizedMatmulArgs& args) {
  const Fp8Lines left = Fp8Lines::of(args.left);
  const Fp8Lines right = Fp8Lines::of(args.right);
  const std::int64_t cols = round_up(right.count, kAlignment);
  const auto most_sums =
      static_cast<std::int64_t>(multiplier.gpu().properties().totalGlobalMem / sizeof(float));
  const std::int64_t band = round_up(ceil_div(most_sums / kUnscaledShare, cols), kAlignment);
  for (std::int64_t first = 0; first < left.count; first += band) {
    const std::int64_t count = std::min(band, left.count - first);
    const std::int64_t rows = round_up(count, kAlignment);
    const Matrix sums = multiplier.scratch_beside_workspace(rows, cols);
    if (!multiplier.try_matmul({.a = matrix_of(left, first, rows),
                                .b = matrix_of(right, 0, cols),
                                .out = sums,
                                .transpose_b = true},
                               {})) {
      throw DeviceError(fmt::format(
          "cuBLASLt has no algorithm for a product of fp8 [{0}, {2}] and [{1}, {2}]; use "
          "train.precision=bf16",
          rows, cols, left.depth));
    }
    scale_product(multiplier.gpu().queue(),
                  {sums, left.scales + first, right.scales, args.out.slice_rows(first, count),
                   args.accumulate, args.bias});
  }
}

}  // namespace

bool has_fp8(const Gpu& gpu) { return kCublasScalesLines && gpu.properties().major >= 9; }

void quantized_matmul(Multiplier& multiplier, const QuantizedMatmulArgs& args) {
  if (!try_quantized_matmul(multiplier, args, {})) multiply_then_scale(multiplier, args);
}

bool try_quantized_matmul(Multiplier& multiplier, const QuantizedMatmulArgs& args,
                          const MatmulVariant& variant) {
  if (!is_aligned(args.out) || !is_aligned(args.bias)) return false;
  const Fp8Lines left = Fp8Lines::of(args.left);
  const Fp8Lines right = Fp8Lines::of(args.right);
  Fp8Scales scales{left.scales, right.scales};
  if (multiplier.gpu().properties().major > 9) {
    for (const Fp8Lines& lines : {left, right}) spread_scales(multiplier.gpu().queue(), lines);
    scales = {left.block_scales, right.block_scales, /*by_block=*/true};
  }
  return multiplier.try_matmul({.a = matrix_of(left, 0, left.count),
                                .b = matrix_of(right, 0, right.count),
                                .out = args.out,
                                .transpose_b = true,
                                .accumulate = args.accumulate,
                                .bias = args.bias},
                               variant, scales);
}

}  // namespace troupe::compute::cuda
