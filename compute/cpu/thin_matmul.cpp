// Highway compiles this file once for each instruction set.
#include "compute/cpu/thin_matmul.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/thin_matmul.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

/// The dot products that stay in registers: of up to kLeftRows rows with kRightRows others.
constexpr int64_t kLeftRows = kLanes >= 16 ? 4 : 2;
constexpr int64_t kRightRows = 4;

/// Reads a matrix kRightRows rows at a time, one from each of as many equal runs. The processor
/// foresees a few distant streams, and reads them over twice as fast as neighbouring rows in turn.
template <class T>
struct Streams {
  explicit Streams(const Matrix& rows)
      : matrix(rows),
        length(ceil_div(rows.rows, kRightRows)),
        ahead(round_up(2048 / sizeof(T), rows.stride)) {}

  [[nodiscard]] int64_t index(int64_t step, int64_t stream) const { return stream * length + step; }

  /// From the column `col` on. The last row stands in for those beyond it.
  [[nodiscard]] std::array<const T*, kRightRows> at(int64_t step, int64_t col = 0) const {
    std::array<const T*, kRightRows> rows{};
    for (int64_t i = 0; i < kRightRows; ++i) {
      rows[i] = row_of<T>(matrix, std::min(index(step, i), matrix.rows - 1)) + col;
    }
    return rows;
  }

  Matrix matrix;
  int64_t length;
  /// The distance to the same column of a row that is worth loading now.
  int64_t ahead;
};

/// The sum of the lanes of each.
std::array<float, kRightRows> sums_of(const std::array<Floats, kRightRows>& parts) {
  std::array<float, kRightRows> sums{};
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < kRightRows; ++i) sums[i] = sum_of_lanes(parts[i]);
#else
  // The first half of the result has the sums of neighbours in `a`, and the second those in `b`.
  const auto fold = [](Floats a, Floats b) {
    return Floats(hn::ConcatEven(kFloatTag, b.v, a.v)) + Floats(hn::ConcatOdd(kFloatTag, b.v, a.v));
  };
  Floats all = fold(fold(parts[0], parts[1]), fold(parts[2], parts[3]));
#pragma GCC unroll 4
  for (int64_t left = kLanes; left > kRightRows; left /= 2) all = fold(all, all);
  store(all, sums.data(), FirstLanes{kRightRows});
#endif
  return sums;
}

/// Calls `take(r, sums)` with the dot products of each of the first kRows rows of `left` with the
/// rows `right`. Meanwhile it starts to load what lies `ahead` elements beyond those.
template <class T, int64_t kRows, class Take>
void dot_tile(const Matrix& left, const std::array<const T*, kRightRows>& right, int64_t ahead,
              const Take& take) {
  constexpr int64_t kStep = kLanes * Words<T>::kPerWord;
  using Stored = std::conditional_t<Words<T>::kPerWord == 1, T, float>;
  std::array<std::array<Floats, kRightRows>, kRows> sums;
#pragma GCC unroll 4
  for (auto& row : sums) row = {Floats(0.0F), Floats(0.0F), Floats(0.0F), Floats(0.0F)};
  const auto add = [&](const auto& words) {
    std::array<Floats, kRows> a;
#pragma GCC unroll 4
    for (int64_t r = 0; r < kRows; ++r) a[r] = words(row_of<T>(left, r));
#pragma GCC unroll 4
    for (int64_t c = 0; c < kRightRows; ++c) {
      const Floats b = words(right[c]);
#pragma GCC unroll 4
      for (int64_t r = 0; r < kRows; ++r) sums[r][c] = Words<T>::dot_add(a[r], b, sums[r][c]);
    }
  };
  int64_t i = 0;
  for (; i + kStep <= left.cols; i += kStep) {
#pragma GCC unroll 4
    for (const T* row : right) __builtin_prefetch(row + i + ahead, 0, 2);
    add([&](const T* row) { return load(reinterpret_cast<const Stored*>(row + i)); });
  }
  if (i < left.cols) {
    add([&](const T* row) {
      return words_along<T>(Matrix::dense(const_cast<T*>(row + i), left.dtype, 1, left.cols - i), 0,
                            0);
    });
  }
#pragma GCC unroll 4
  for (int64_t r = 0; r < kRows; ++r) take(r, sums_of(sums[r]));
}

/// One step's part of out = left * right^T, for the columns of `right` from `col` on. The rows of
/// `out` have room for a multiple of kRightRows.
template <class T>
void dot_step(const Matrix& left, const Streams<T>& right, int64_t step, int64_t col, Rows out) {
  const std::array<const T*, kRightRows> rows = right.at(step, col);
  int64_t r = 0;
  const auto tiles = [&]<int64_t kRows> {
    for (; r + kRows <= left.rows; r += kRows) {
      const Matrix tile{row_of<T>(left, r), left.dtype, kRows, left.cols, left.stride};
      dot_tile<T, kRows>(tile, rows, right.ahead, [&](int64_t i, const auto& sums) {
#pragma GCC unroll 4
        for (int64_t c = 0; c < kRightRows; ++c) out.row(r + i)[right.index(step, c)] = sums[c];
      });
    }
  };
  tiles.template operator()<kLeftRows>();
  tiles.template operator()<1>();
}

/// Stores `product` plus the bias as the columns `cols` of the result.
template <class T, class Out>
void finish(const MatmulArgs& args, Rows product, Range cols) {
  for (int64_t r = 0; r < args.out.rows; ++r) {
    for_vectors(0, cols.size(), [&](int64_t i, auto n) {
      Floats value = load(product.row(r) + i, n);
      if (args.bias) value += load(args.bias.as<T>() + cols.begin + i, n);
      store(value, row_of<Out>(args.out, r) + cols.begin + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void multiply_part(const MatmulArgs& args, Range part, float* scratch) {
  const Rows product{scratch, round_up(part.size(), kRightRows)};
  const Matrix left = args.a;
  const Streams<T> right(args.b.slice_rows(part.begin, part.size()));
  for (int64_t step = 0; step < right.length; ++step) dot_step(left, right, step, 0, product);
  if (args.out.dtype == DType::kFloat32) {
    finish<T, float>(args, product, part);
  } else {
    finish<T, T>(args, product, part);
  }
}

void thin_matmul(const MatmulArgs& args, Range part, float* scratch) {
  with_element_type(args.a.dtype, [&]<class T>(T) { multiply_part<T>(args, part, scratch); });
}

/// Some heads of one query. A row of keys or values is read once, for all of them.
template <class T>
class Query {
 public:
  Query(const AttentionArgs& args, int64_t row, Range heads, float* scratch)
      : args_(args),
        row_(row),
        heads_(heads),
        size_(args.head_size()),
        sharing_(args.heads / args.key_heads),
        first_key_head_(heads.begin / sharing_),
        scores_{scratch, round_up(args.key_segments.longest, kRightRows)},
        sums_{scores_.row(heads.size()), size_} {
    const std::int32_t* offsets = args.query_segments.offsets;
    const int64_t segment =
        std::upper_bound(offsets, offsets + args.query_segments.count, row) - offsets - 1;
    index_ = row - offsets[segment];
    const int64_t first = args.key_segments.offsets[segment];
    const int64_t hidden = args.causal ? offsets[segment + 1] - row - 1 : 0;
    keys_ = {first, std::max(first, args.key_segments.offsets[segment + 1] - hidden)};
  }

  void attend() const {
    std::fill_n(sums_.data, heads_.size() * size_, 0.0F);
    score(Streams<T>(args_.k.slice_rows(keys_.begin, keys_.size())));
    for (int64_t head = heads_.begin; head < heads_.end; ++head) softmax(head);
    mix(Streams<T>(args_.v.slice_rows(keys_.begin, keys_.size())));
    T* out = row_of<T>(args_.out, row_) + heads_.begin * size_;
    for_vectors(0, heads_.size() * size_,
                [&](int64_t i, auto n) { store(load(sums_.data + i, n), out + i, n); });
  }

 private:
  /// Calls `body(heads, col)` for the heads that share each key head, whose columns start at `col`.
  template <class Body>
  void for_key_heads(const Body& body) const {
    for (int64_t head = first_key_head_; head * sharing_ < heads_.end; ++head) {
      body(Range{std::max(head * sharing_, heads_.begin),
                 std::min((head + 1) * sharing_, heads_.end)},
           head * size_);
    }
  }

  void score(const Streams<T>& keys) const {
    T* query = row_of<T>(args_.q, row_);
    for (int64_t step = 0; step < keys.length; ++step) {
      for_key_heads([&](Range heads, int64_t col) {
        dot_step(Matrix::dense(query + heads.begin * size_, args_.q.dtype, heads.size(), size_),
                 keys, step, col, scores_.from(heads.begin - heads_.begin));
      });
    }
  }

  /// Turns a head's scores into probabilities.
  void softmax(int64_t head) const {
    constexpr float kLowest = std::numeric_limits<float>::lowest();
    float* scores = scores_.row(head - heads_.begin);
    const T* bias =
        args_.bias ? row_of<T>(args_.bias, head * args_.query_segments.longest + index_) : nullptr;
    Floats highest(kLowest);
    for_vectors(0, keys_.size(), [&](int64_t i, auto n) {
      Floats value = load(scores + i, n) * Floats(args_.scale);
      if (bias != nullptr) value += load(bias + i, n);
      store(value, scores + i, n);
      highest = max_of(highest, in_lanes(value, n, kLowest));
    });
    const float top = max_of_lanes(highest);
    Floats totals(0.0F);
    for_vectors(0, keys_.size(), [&](int64_t i, auto n) {
      const Floats odds = in_lanes(exp_of(load(scores + i, n) - Floats(top)), n, 0);
      store(odds, scores + i, n);
      totals += odds;
    });
    const float total = sum_of_lanes(totals);
    for_vectors(0, keys_.size(), [&](int64_t i, auto n) {
      store(load(scores + i, n) * Floats(1 / total), scores + i, n);
    });
    std::fill(scores + keys_.size(), scores + round_up(keys_.size(), kRightRows), 0.0F);
    args_.stats[head * args_.q.rows + row_] = keys_.empty() ? 0 : top + std::log(total);
  }

  void mix(const Streams<T>& values) const {
    for (int64_t step = 0; step < values.length; ++step) {
      const std::array<const T*, kRightRows> rows = values.at(step);
      for_key_heads([&](Range heads, int64_t col) {
        for (int64_t own = heads.begin - heads_.begin; own < heads.end - heads_.begin; ++own) {
          std::array<Floats, kRightRows> shares;
#pragma GCC unroll 4
          for (int64_t k = 0; k < kRightRows; ++k) {
            shares[k] = Floats(scores_.row(own)[values.index(step, k)]);
          }
          float* sums = sums_.row(own);
          for_vectors(0, size_, [&](int64_t i, auto n) {
            Floats sum = load(sums + i, n);
#pragma GCC unroll 4
            for (int64_t k = 0; k < kRightRows; ++k) {
              __builtin_prefetch(rows[k] + col + i + values.ahead, 0, 2);
              sum += shares[k] * load(rows[k] + col + i, n);
            }
            store(sum, sums + i, n);
          });
        }
      });
    }
  }

  const AttentionArgs& args_;
  int64_t row_;
  Range heads_;
  int64_t size_;
  int64_t sharing_;
  int64_t first_key_head_;
  /// Both have a row per head.
  Rows scores_;
  Rows sums_;
  /// The query's place in its segment, and the keys that it sees.
  int64_t index_ = 0;
  Range keys_;
};

template <class T>
TROUPE_KERNEL void attend_part(const AttentionArgs& args, Range part, float* scratch) {
  for (int64_t row = part.begin / args.heads; row * args.heads < part.end; ++row) {
    const int64_t first = row * args.heads;
    const Range heads{std::max(part.begin, first) - first, std::min(part.end - first, args.heads)};
    Query<T>(args, row, heads, scratch).attend();
  }
}

/// `part` counts the heads of all queries.
void thin_attention(const AttentionArgs& args, Range part, float* scratch) {
  with_element_type(args.q.dtype, [&]<class T>(T) { attend_part<T>(args, part, scratch); });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(thin_matmul);
HWY_EXPORT(thin_attention);

bool try_thin_matmul(const MatmulArgs& args, Team& team) {
  // With more rows, or a `b` that stays in the cache, packing pays.
  const bool is_thin = args.generating && args.a.rows < 32 && args.b.size() > (1 << 17);
  if (!is_thin || !args.transpose_b || args.accumulate) return false;

  constexpr std::int64_t kCols = 16;
  const std::int64_t blocks = ceil_div(args.out.cols, kCols);
  const Matrix scratch =
      team.scratch(args.a.rows * ceil_div(blocks, team.size()) * kCols * sizeof(float));
  team.split(blocks, args.b.size(), [&](int part, Range range) {
    if (range.empty()) return;
    HWY_DYNAMIC_DISPATCH(thin_matmul)
    (args, {range.begin * kCols, std::min(range.end * kCols, args.out.cols)},
     scratch.slice_rows(part, 1).as<float>());
  });
  return true;
}

bool try_thin_attention(const AttentionArgs& args, Team& team) {
  const bool is_thin = args.query_segments.longest <= 8 && args.q.rows < args.k.rows;
  if (!is_thin || args.dropout.active()) return false;

  const std::int64_t keys = args.key_segments.longest;
  const Matrix scratch =
      team.scratch((args.heads * round_up(keys, 16) + args.q.cols) * sizeof(float));
  team.split(args.q.rows * args.heads, args.q.size() * keys, [&](int part, Range range) {
    if (range.empty()) return;
    HWY_DYNAMIC_DISPATCH(thin_attention)(args, range, scratch.slice_rows(part, 1).as<float>());
  });
  return true;
}

}  // namespace troupe::compute::cpu
#endif
