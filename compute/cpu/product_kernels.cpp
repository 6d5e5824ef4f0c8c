// The inner loops of matrix products. Highway compiles this file once for each instruction set.
#include "compute/cpu/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/product_kernels.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanelVectors = kLanes >= 16 ? 4 : 2;
constexpr int64_t kPanelCols = kPanelVectors * kLanes;
constexpr int64_t kLine = 64;

Matrix part_of(const Matrix& matrix, Range rows, Range cols) {
  return matrix.slice_rows(rows.begin, std::min(rows.end, matrix.rows) - rows.begin)
      .slice_cols(cols.begin, std::min(cols.end, matrix.cols) - cols.begin);
}

template <class T>
Range elements_of(Range words) {
  return {words.begin * Words<T>::kPerWord, words.end * Words<T>::kPerWord};
}

template <class T>
void pack_right(const MatmulArgs& args, Range cols, Range words, const Panels& to) {
  const Range depth = elements_of<T>(words);
  if (!args.transpose_b) {
    return pack_down<T>(part_of(args.b, depth, cols), round_up(words.size(), kSlabWords),
                        round_up(cols.size(), kLanes), [&](int64_t word, int64_t column) {
                          return to.words + column / kPanelCols * kPanelCols * to.depth +
                                 word * kPanelCols + column % kPanelCols;
                        });
  }
  for (int64_t first = cols.begin; first < cols.end; first += kPanelCols) {
    pack_transposed<T>(part_of(args.b, {first, first + kPanelCols}, depth),
                       {to.at(first - cols.begin, 0), kPanelCols});
  }
}

/// Memory to load into the cache while a tile is multiplied: eight lines for each slab.
struct Ahead {
  static constexpr int64_t kLines = 8;

  const std::byte* first;
  int64_t line_step;
  int64_t slab_step;
};

struct TileJob {
  /// Where each row of the left operand starts. Rows past its end repeat the last one.
  std::array<const float*, kProductRows> left;
  int64_t word_step;
  const float* right;
  int64_t depth;
  Rows sums;
  bool continues;
  Ahead ahead;
};

template <class Dot, int64_t kVectors>
HWY_NOINLINE TROUPE_KERNEL void multiply_tile(const TileJob& job) {
  Tile<Dot, kProductRows, kVectors> tile(job.sums, job.continues);
  const auto left = job.left;
  const float* right = job.right;
  const int64_t word_step = job.word_step;
  const std::byte* ahead = job.ahead.first;
  for (int64_t done = 0, at = 0; done < job.depth; done += kSlabWords) {
    for (int64_t i = 0; i < Ahead::kLines; ++i) {
      __builtin_prefetch(ahead + i * job.ahead.line_step, 0, 2);
    }
    ahead += job.ahead.slab_step;
    const float* end = right + std::min(kSlabWords, job.depth - done) * kPanelCols;
    for (; right != end; right += kPanelCols, at += word_step) {
      tile.add([&](int64_t row) { return left[row][at]; }, right);
    }
  }
  tile.save(job.sums);
}

template <class Dot>
void multiply_tile(const TileJob& job, int64_t cols) {
  const int64_t vectors = ceil_div(cols, kLanes);
  if (vectors == kPanelVectors) return multiply_tile<Dot, kPanelVectors>(job);
  if constexpr (kPanelVectors == 4) {
    if (vectors == 3) return multiply_tile<Dot, 3>(job);
    if (vectors == 2) return multiply_tile<Dot, 2>(job);
  }
  multiply_tile<Dot, 1>(job);
}

template <class T, class Out>
TROUPE_KERNEL void finish_as(const Product& product, Range rows, Range cols, Rows sums) {
  const Matrix out = product.args.out;
  const Out* bias = product.args.bias.as<Out>();
  const bool accumulate = product.args.accumulate;
  for_vectors(cols.begin, cols.end, [&](int64_t i, auto n) {
    const Floats shift = bias != nullptr ? load(bias + i, n) : Floats(0.0F);
    [[maybe_unused]] Floats scale{};
    [[maybe_unused]] Bits excess{};
    if constexpr (std::is_same_v<T, std::int8_t>) {
      scale = load(product.column_scales + i);
      excess = bits_of(load(reinterpret_cast<const float*>(product.excess + i)));
    }
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      Floats value = load(sums.row(r - rows.begin) + (i - cols.begin), n);
      if constexpr (std::is_same_v<T, std::int8_t>) {
        value = signed_values(bits_of(value) - excess) * scale * Floats(product.row_scales[r]);
      }
      Out* to = row_of<Out>(out, r) + i;
      store(value + (accumulate ? load(to, n) : shift), to, n);
    }
  });
}

template <class T>
void finish_part(const Product& product, Range rows, Range cols, Rows sums) {
  with_element_type(product.args.out.dtype,
                    [&]<class Out>(Out) { finish_as<T, Out>(product, rows, cols, sums); });
}

template <class T>
void finish(const Product& product, Range rows, const Matrix& sums) {
  for (int64_t r = rows.begin; r < rows.end; r += kProductRows) {
    finish_part<T>(product, {r, std::min(r + kProductRows, rows.end)}, {0, sums.cols},
                   {row_of<float>(sums, r - rows.begin), sums.stride});
  }
}

/// The block's part of the left operand, which is packed into `space` unless it is words already.
template <class T>
LeftWords left_words(const MatmulArgs& args, const ProductBlock& block, float* space) {
  if constexpr (std::is_same_v<T, std::int8_t>) {
    return {row_of<float>(args.a, block.rows.begin) + block.words.begin, args.a.stride, 1};
  } else {
    constexpr int64_t kPerWord = Words<T>::kPerWord;
    const Range depth = elements_of<T>(block.words);
    if (args.transpose_a) {
      const Rows to{space, round_up(block.rows.size(), kLanes)};
      pack_down<T>(part_of(args.a, depth, block.rows), depth.size(), to);
      return to.down();
    }
    const Matrix part = part_of(args.a, block.rows, depth);
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(part.data) % sizeof(float) == 0;
    if (sizeof(T) * kPerWord == sizeof(float) && is_aligned &&
        (part.cols | part.stride) % kPerWord == 0) {
      return {part.as<float>(), part.stride / kPerWord, 1};
    }
    const Rows to{space, round_up(block.words.size(), kSlabWords)};
    pack_along<T>(part, part.rows, to);
    return to.along();
  }
}

template <class T>
void multiply_block(const Product& product, const ProductBlock& block, const Panels& right,
                    const ProductSpace& space) {
  using Dot = std::conditional_t<Words<T>::kPerWord == 1, Words<float>, Words<T>>;
  const LeftWords left = left_words<T>(product.args, block, space.left);
  const bool is_last = block.words.end == product.depth;
  const bool is_whole = is_last && block.words.begin == 0;
  const int64_t tiles = ceil_div(block.rows.size(), kProductRows);
  const int64_t panels = ceil_div(block.cols.size(), kPanelCols);
  const auto bytes = [](const float* words) { return reinterpret_cast<const std::byte*>(words); };
  alignas(kLine) std::array<float, kProductRows * kPanelCols> own_sums;

  const auto multiply_at = [&](int64_t tile, int64_t panel, const Ahead& ahead) {
    const int64_t row = block.rows.begin + tile * kProductRows;
    const int64_t column = block.cols.begin + panel * kPanelCols;
    const Range rows{row, std::min(row + kProductRows, block.rows.end)};
    const Range cols{column, std::min(column + kPanelCols, block.cols.end)};
    float* sums =
        is_whole ? own_sums.data() : space.sums + (tile * panels + panel) * own_sums.size();
    TileJob job{{},
                left.word_step,
                right.words + panel * kPanelCols * right.depth,
                block.words.size(),
                {sums, kPanelCols},
                block.words.begin > 0,
                ahead};
    for (int64_t r = 0; r < kProductRows; ++r) {
      job.left[r] =
          left.words + (tile * kProductRows + std::min(r, rows.size() - 1)) * left.row_step;
    }
    if (is_last) prefetch(part_of(product.args.out, rows, cols));
    multiply_tile<Dot>(job, cols.size());
    if (is_last) finish_part<T>(product, rows, cols, job.sums);
  };

  if (product.args.transpose_a) {
    // The left operand is in the cache, and the right one passes by.
    for (int64_t panel = 0; panel < panels; ++panel) {
      const float* next = right.words + (panel + 1) * kPanelCols * right.depth;
      const int64_t share = ceil_div(block.words.size(), kSlabWords) * Ahead::kLines * kLine;
      const int64_t shares = kSlabWords * kPanelCols * sizeof(float) / (Ahead::kLines * kLine);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        multiply_at(tile, panel,
                    {bytes(next) + tile % std::max<int64_t>(shares, 1) * share, kLine,
                     Ahead::kLines * kLine});
      }
    }
    return;
  }
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const Ahead next_rows{bytes(left.words + (tile + 1) * kProductRows * left.row_step),
                          left.row_step * int64_t{sizeof(float)}, kLine};
    for (int64_t panel = 0; panel < panels; ++panel) {
      multiply_at(tile, panel,
                  panel == panels - 1 ? next_rows : Ahead{bytes(own_sums.data()), 0, 0});
    }
  }
}

ProductKernels product_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return ProductKernels{Words<T>::kPerWord, kPanelCols, pack_right<T>, multiply_block<T>,
                          finish<T>};
  });
}

ProductKernels int8_product_kernels() {
#if TROUPE_AVX512
  if (has_vnni()) return {4, kPanelCols, nullptr, multiply_block<std::int8_t>, finish<std::int8_t>};
#endif
  return {};
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(product_kernels_for);
HWY_EXPORT(int8_product_kernels);

ProductKernels select_product_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(product_kernels_for)(dtype);
}

ProductKernels select_int8_product_kernels() {
  return HWY_DYNAMIC_DISPATCH(int8_product_kernels)();
}

}  // namespace troupe::compute::cpu
#endif
