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

template <class T>
Range elements_of(Range words) {
  return {words.begin * Words<T>::kPerWord, words.end * Words<T>::kPerWord};
}

template <class T>
void pack_right(const MatmulArgs& args, Range cols, Range words, const Panels& to) {
  const Range depth = elements_of<T>(words);
  for (int64_t first = cols.begin; args.transpose_b && first < cols.end; first += kPanelCols) {
    pack_transposed<T>(part_of(args.b, {first, first + kPanelCols}, depth),
                       {to.at(first - cols.begin, 0), kPanelCols});
  }
  // A few rows at a time, so that both they and the panels are gone through in long runs.
  constexpr int64_t kRun = 8;
  for (int64_t k = 0; !args.transpose_b && k < round_up(words.size(), kSlabWords); k += kRun) {
    const Range rows = elements_of<T>({words.begin + k, words.begin + k + kRun});
    for (int64_t i = 0; i < cols.size(); i += kPanelCols) {
      const int64_t first = cols.begin + i;
      pack_down<T>(part_of(args.b, rows, {first, first + kPanelCols}), kRun,
                   std::min(kPanelCols, round_up(cols.size() - i, kLanes)),
                   {to.words + i * to.depth + k * kPanelCols, kPanelCols}, rows.size());
    }
  }
}

/// Memory to load into the cache while a tile is multiplied: eight lines for each slab.
struct Ahead {
  static constexpr int64_t kLines = 8;

  const std::byte* first = nullptr;
  int64_t line_step = 0;
  int64_t slab_step = 0;

  void prefetch(int64_t slab) const {
    if (first == nullptr) return;
    const std::byte* line = first + slab * slab_step;
    for (int64_t i = 0; i < kLines; ++i, line += line_step) __builtin_prefetch(line, 0, 2);
  }
};

/// Hands out a matrix to be prefetched, a line of some of its rows at a time.
class Upcoming {
 public:
  explicit Upcoming(const Matrix& matrix)
      : first_(matrix.as<std::byte>()),
        rows_(matrix.rows),
        stride_(matrix.stride * static_cast<int64_t>(size_of(matrix.dtype))),
        width_(matrix.cols * static_cast<int64_t>(size_of(matrix.dtype))) {}

  Ahead take(int64_t slabs) {
    if (row_ >= rows_) return {};
    const Ahead part{first_ + row_ * stride_ + std::min(offset_, width_ - 1), stride_,
                     Ahead::kLines * stride_};
    if (offset_ < width_) {
      offset_ += kLine;
    } else {
      offset_ = 0;
      row_ += slabs * Ahead::kLines;
    }
    return part;
  }

 private:
  const std::byte* first_;
  int64_t rows_;
  int64_t stride_;
  int64_t width_;
  int64_t row_ = 0;
  int64_t offset_ = 0;
};

/// Turns sums into the result: scaled if they are of int8, and added to a bias and to what is
/// there.
template <class T, class Out>
class Finisher {
 public:
  explicit Finisher(const Product& product)
      : out_(product.args.out),
        bias_(product.args.bias.as<Out>()),
        accumulate_(product.args.accumulate),
        row_scales_(product.row_scales),
        column_scales_(product.column_scales),
        excess_(reinterpret_cast<const float*>(product.excess)) {}

  /// For one vector of columns, in which `sum(r)` is that of row `first + r`.
  template <class Lanes, class Sum>
  void finish(int64_t first, int64_t count, int64_t column, Lanes lanes, const Sum& sum) const {
    const Floats shift = bias_ != nullptr ? load(bias_ + column, lanes) : Floats(0.0F);
    Out* to = row_of<Out>(out_, first) + column;
    constexpr bool kIsInt8 = std::is_same_v<T, std::int8_t>;
    const Floats scale = kIsInt8 ? load(column_scales_ + column) : shift;
    const Bits excess = bits_of(kIsInt8 ? load(excess_ + column) : shift);
#pragma GCC unroll 6
    for (int64_t r = 0; r < count; ++r, to += out_.stride) {
      Floats value = sum(r);
      if (kIsInt8)
        value = signed_values(bits_of(value) - excess) * scale * Floats(row_scales_[first + r]);
      value += shift;
      if (std::is_same_v<Out, float> && accumulate_) value += load(to, lanes);
      store(value, to, lanes);
    }
  }

  HWY_NOINLINE TROUPE_KERNEL void finish(Range rows, Range cols, Rows sums) const {
    for_vectors(cols.begin, cols.end, [&](int64_t i, auto n) {
      finish(rows.begin, rows.size(), i, n,
             [&](int64_t r) { return load(sums.row(r) + (i - cols.begin), n); });
    });
  }

  void prefetch_tile(int64_t row, int64_t column) const {
    const Out* first = row_of<Out>(out_, row) + column;
    for (int64_t r = 0; r < kProductRows; ++r, first += out_.stride) {
      for (int64_t i = 0; i < kPanelCols; i += kLine / sizeof(Out)) prefetch_to_write(first + i);
    }
  }

 private:
  Matrix out_;
  const Out* bias_;
  bool accumulate_;
  const float* row_scales_;
  const float* column_scales_;
  const float* excess_;
};

template <class T>
void finish(const Product& product, Range rows, const Matrix& sums) {
  with_element_type(product.args.out.dtype, [&]<class Out>(Out) {
    for (int64_t r = rows.begin; r < rows.end; r += kProductRows) {
      Finisher<T, Out>(product).finish({r, std::min(r + kProductRows, rows.end)}, {0, sums.cols},
                                       {row_of<float>(sums, r - rows.begin), sums.stride});
    }
  });
}

/// The operands of one tile.
struct TileJob {
  /// Where each row of the left operand starts. Rows past its end repeat the last one.
  std::array<const float*, kProductRows> left;
  int64_t word_step;
  const float* right;
  int64_t depth;
  Ahead ahead;
  Ahead upcoming;

  template <class Sums>
  void add_to(Sums& tile) const {
    const float* next_right = right;
    for (int64_t done = 0, at = 0; done < depth; done += kSlabWords) {
      ahead.prefetch(done / kSlabWords);
      upcoming.prefetch(done / kSlabWords);
      const float* end = next_right + std::min(kSlabWords, depth - done) * kPanelCols;
      for (; next_right != end; next_right += kPanelCols, at += word_step) {
        tile.add([&](int64_t row) { return left[row][at]; }, next_right);
      }
    }
  }
};

template <class T>
using DotOf = std::conditional_t<Words<T>::kPerWord == 1, Words<float>, Words<T>>;

/// Leaves the sums in memory, for a tile at an edge or one that has more words to come.
template <class Dot, int64_t kVectors = kPanelVectors>
HWY_NOINLINE TROUPE_KERNEL void sum_tile(const TileJob& job, int64_t cols, float* sums,
                                         bool continues) {
  if constexpr (kVectors > 1) {
    if (cols <= (kVectors - 1) * kLanes)
      return sum_tile<Dot, kVectors - 1>(job, cols, sums, continues);
  }
  Tile<Dot, kProductRows, kVectors> tile({sums, kPanelCols}, continues);
  job.add_to(tile);
  tile.save({sums, kPanelCols});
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
      // Whole vectors, with rows that are not the block's, are quicker than an edge.
      pack_down<T>(part_of(args.a, depth, {block.rows.begin, block.rows.begin + to.stride}),
                   depth.size(), to);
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

/// The tiles of one block, which are numbered down its rows and across its panels.
struct BlockTiles {
  [[nodiscard]] Range rows(int64_t tile) const {
    const int64_t first = block.rows.begin + tile * kProductRows;
    return {first, std::min(first + kProductRows, block.rows.end)};
  }
  [[nodiscard]] Range cols(int64_t panel) const {
    const int64_t first = block.cols.begin + panel * kPanelCols;
    return {first, std::min(first + kPanelCols, block.cols.end)};
  }

  /// It prefetches its share of the operand that passes by: the next panel, or the next rows.
  [[nodiscard]] TileJob job(int64_t tile, int64_t panel, const Ahead& upcoming) const {
    constexpr int64_t kRun = Ahead::kLines * kLine;
    constexpr int64_t kRunsInSlab = kSlabWords * kPanelCols * sizeof(float) / kRun;
    const auto bytes = [](const float* words) { return reinterpret_cast<const std::byte*>(words); };
    const float* first = left.words + tile * kProductRows * left.row_step;
    const float* words = right.words + panel * kPanelCols * right.depth;
    TileJob result{{}, left.word_step, words, block.words.size(), {}, upcoming};
    for (int64_t r = 0; r < kProductRows; ++r) {
      result.left[r] = first + std::min(r, rows(tile).size() - 1) * left.row_step;
    }
    if (by_panels && tile < kRunsInSlab) {
      result.ahead = {bytes(words + kPanelCols * right.depth) + tile * slabs * kRun, kLine, kRun};
    } else if (!by_panels && panel == across - 1) {
      result.ahead = {bytes(first + kProductRows * left.row_step),
                      left.row_step * int64_t{sizeof(float)}, kLine};
    }
    return result;
  }

  ProductBlock block;
  LeftWords left;
  Panels right;
  /// A transposed left operand has just been packed, so it is the right one that passes by.
  bool by_panels;
  int64_t down = ceil_div(block.rows.size(), kProductRows);
  int64_t across = ceil_div(block.cols.size(), kPanelCols);
  int64_t slabs = ceil_div(block.words.size(), kSlabWords);
};

template <class T, class Out>
HWY_NOINLINE TROUPE_KERNEL void multiply_tiles(const Product& product,
                                               const BlockTiles& shared_tiles, float* kept_sums) {
  // Copies, so that the compiler knows that the stores below do not change them.
  const BlockTiles tiles = shared_tiles;
  const Finisher<T, Out> finisher(product);
  Upcoming upcoming(tiles.block.upcoming);
  const bool continues = tiles.block.words.begin > 0;
  const bool is_last = tiles.block.words.end == product.depth;
  const int64_t kept_by_each = is_last && !continues ? 0 : kProductRows * kPanelCols;

  const auto multiply_tile = [&](int64_t tile, int64_t panel) {
    const Range rows = tiles.rows(tile);
    const Range cols = tiles.cols(panel);
    const TileJob job = tiles.job(tile, panel, upcoming.take(tiles.slabs));
    const Rows sums{kept_sums + (tile * tiles.across + panel) * kept_by_each, kPanelCols};
    if (is_last) finisher.prefetch_tile(rows.begin, cols.begin);
    if (!is_last || rows.size() < kProductRows || cols.size() < kPanelCols) {
      sum_tile<DotOf<T>>(TileJob(job), cols.size(), sums.data, continues);
      if (is_last) Finisher<T, Out>(product).finish(rows, cols, sums);
      return;
    }
    Tile<DotOf<T>, kProductRows, kPanelVectors> in_registers(sums, continues);
    job.add_to(in_registers);
#pragma GCC unroll 4
    for (int64_t v = 0; v < kPanelVectors; ++v) {
      finisher.finish(rows.begin, kProductRows, cols.begin + v * kLanes, AllLanes{},
                      [&](int64_t r) { return in_registers.at(r, v); });
    }
  };
  const int64_t outers = tiles.by_panels ? tiles.across : tiles.down;
  const int64_t inners = tiles.by_panels ? tiles.down : tiles.across;
  for (int64_t outer = 0; outer < outers; ++outer) {
    for (int64_t inner = 0; inner < inners; ++inner) {
      multiply_tile(tiles.by_panels ? inner : outer, tiles.by_panels ? outer : inner);
    }
  }
}

template <class T>
void multiply_block(const Product& product, const ProductBlock& block, const Panels& right,
                    const ProductSpace& space) {
  const BlockTiles tiles{block, left_words<T>(product.args, block, space.left), right,
                         product.args.transpose_a};
  with_element_type(product.args.out.dtype, [&]<class Out>(Out) {
    if constexpr (std::is_same_v<Out, float> || std::is_same_v<Out, T> ||
                  std::is_same_v<T, std::int8_t>) {
      multiply_tiles<T, Out>(product, tiles, space.sums);
    }
  });
}

ProductKernels product_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return ProductKernels{Words<T>::kPerWord, kPanelCols, pack_right<T>, multiply_block<T>};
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
