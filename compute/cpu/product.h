// A matrix product as the CPU's kernels see it, and the layouts of its operands.
//
// Operands are made of 32-bit words. A word is one float or, where the processor multiplies them
// natively, two bf16 or four int8 values from along the summed axis.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "compute/kernel_args.h"
#include "core/shape.h"

namespace troupe::compute::cpu {

/// Cut short where the matrix ends, perhaps to fewer rows than none.
inline Matrix part_of(const Matrix& matrix, Range rows, Range cols) {
  return matrix.slice_rows(rows.begin, std::min(rows.end, matrix.rows) - rows.begin)
      .slice_cols(cols.begin, std::min(cols.end, matrix.cols) - cols.begin);
}

/// A packed operand is padded with zeros to a multiple of this many words along the summed axis.
inline constexpr std::int64_t kSlabWords = 16;
/// The rows of the part of a result that stays in registers. Its columns are one panel's.
inline constexpr std::int64_t kProductRows = 6;

/// A right operand in panels of a few columns, each of which holds word 0 of all its columns, then
/// word 1, and so on. With 64 columns this is also oneDNN's layout.
struct Panels {
  float* words = nullptr;
  /// Padded.
  std::int64_t depth = 0;
  std::int64_t cols = 0;

  [[nodiscard]] float* at(std::int64_t column, std::int64_t word) const {
    return words + (column / cols * depth + word) * cols + column % cols;
  }
};

/// Where a Quantized keeps what. A left operand has its lines one after another and 128 added to
/// each number, as the instruction wants; a right one is in panels.
struct Int8Layout {
  static constexpr std::int64_t kPanelCols = 64;

  explicit Int8Layout(const Quantized& operand)
      : scales(reinterpret_cast<float*>(operand.data)),
        excess(reinterpret_cast<std::int32_t*>(scales + round_up(operand.lines, kPanelCols))),
        panels{scales + 2 * round_up(operand.lines, kPanelCols),
               round_up(ceil_div(operand.depth, 4), kSlabWords), kPanelCols} {}

  [[nodiscard]] float* left_line(std::int64_t line) const {
    return panels.words + line * panels.depth;
  }

  float* scales;
  /// For each line of a right operand, what the left one's 128 adds to a product with it.
  std::int32_t* excess;
  Panels panels;
};

struct Product {
  /// For int8, `a` holds the left operand's words, and there is no `b`.
  MatmulArgs args;
  /// In words.
  std::int64_t depth = 0;
  /// The whole right operand, if it is packed already.
  Panels packed;
  /// Only for int8.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const std::int32_t* excess = nullptr;
};

/// A part of a product. `cols` starts at a panel and `words` at a slab.
struct ProductBlock {
  Range rows;
  Range cols;
  Range words;
  /// Optional: what the thread will pack next, which is loaded into its cache meanwhile.
  Matrix upcoming;
};

/// A thread's own memory for one block.
struct ProductSpace {
  /// For a left operand that cannot be read where it is.
  float* left = nullptr;
  /// The sums so far, between blocks that differ only in `words`; else those of one tile.
  float* sums = nullptr;
};

/// The kernels for one instruction set and one type of operand.
struct ProductKernels {
  std::int64_t per_word = 0;
  std::int64_t panel_cols = 0;
  /// Puts the `words` of `args.b`'s `cols` at the start of `to`. Null for int8.
  void (*pack_right)(const MatmulArgs& args, Range cols, Range words, const Panels& to) = nullptr;
  /// `right` starts at the block's first column and word. The last words finish the result. Each of
  /// its elements is summed word by word, so it does not depend on how the product was cut.
  void (*multiply)(const Product& product, const ProductBlock& block, const Panels& right,
                   const ProductSpace& space) = nullptr;
  /// Makes the result's `rows` from sums that start with the first of them. Only for int8.
  void (*finish)(const Product& product, Range rows, const Matrix& sums) = nullptr;
};

/// The kernels that make an int8 operand. Each thread has its own `peaks` and `excess`.
struct QuantizeKernels {
  /// Raises the column `peaks`, which are bf16 and padded to 32, to those of `rows`, and fills
  /// those lines of `out`. Both are optional. For a right operand, `rows` starts at a multiple
  /// of 16.
  void (*rows)(const Matrix& in, Range rows, std::uint16_t* peaks, const Quantized& out) = nullptr;
  /// Fills those slabs of one panel's `lines`, and with slab 0 their scales. Adds to `excess`.
  void (*columns)(const Matrix& in, const float* peaks, Range lines, Range slabs,
                  const Quantized& out, std::int32_t* excess) = nullptr;
};

ProductKernels select_product_kernels(DType dtype);
/// Both are empty unless the processor has AVX-512 VNNI.
ProductKernels select_int8_product_kernels();
QuantizeKernels select_quantize_kernels();

}  // namespace troupe::compute::cpu
