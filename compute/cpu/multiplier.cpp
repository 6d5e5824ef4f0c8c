#include "compute/cpu/multiplier.h"

#include <algorithm>

namespace troupe::compute::cpu {
namespace {

/// What a thread keeps of a right operand: under half of a second-level cache of 1 MiB.
constexpr std::int64_t kResidentWords = 100 << 10;
/// Packing a block of the right operand costs a percent when this many rows use it.
constexpr std::int64_t kRowsWorthPacking = 384;

/// Even parts of `size` items, which start at multiples of `unit`.
struct Cut {
  /// Into `least` parts or more, if there are that many units, each of at most `most` items.
  Cut(std::int64_t items, std::int64_t item_unit, std::int64_t most, std::int64_t least = 1)
      : size(items),
        unit(item_unit),
        units(ceil_div(size, unit)),
        count(std::min(round_up(ceil_div(units, std::max<std::int64_t>(most / unit, 1)), least),
                       units)) {}

  [[nodiscard]] Range part(std::int64_t i) const {
    return {i * units / count * unit, std::min((i + 1) * units / count * unit, size)};
  }
  [[nodiscard]] std::int64_t longest() const { return ceil_div(units, count) * unit; }

  std::int64_t size;
  std::int64_t unit;
  std::int64_t units;
  std::int64_t count;
};

/// A task is one part of the rows and one of the columns, and goes through all parts of the words.
struct Blocking {
  [[nodiscard]] ProductBlock block(std::int64_t task, std::int64_t word_part) const {
    return {rows.part(task % rows.count), cols.part(task / rows.count), words.part(word_part)};
  }

  Cut rows;
  Cut cols;
  Cut words;
};

Blocking blocking_of(const Product& product, std::int64_t panel_cols, std::int64_t threads) {
  const Matrix& out = product.args.out;
  if (product.args.transpose_a) {
    // A task packs a few rows of the left operand, and the packed right one passes by.
    const Cut words(product.depth, kSlabWords, 512);
    const Cut rows(out.rows, kProductRows, 48, threads);
    return {rows,
            {out.cols, panel_cols, words.count > 1 ? 768 : out.cols + panel_cols,
             ceil_div(2 * threads, rows.count)},
            words};
  }
  if (product.depth * panel_cols > kResidentWords) {
    // No panel fits whole. The sums stay in the cache instead, and both operands pass by.
    const Cut cols(out.cols, panel_cols, 256);
    return {{out.rows, kProductRows, 288, ceil_div(threads, cols.count)},
            cols,
            {product.depth, kSlabWords, 256}};
  }
  // Tasks that follow each other share their block of the right operand.
  const std::int64_t most_cols = kResidentWords / product.depth;
  const std::int64_t sharing = std::clamp<std::int64_t>(out.rows / kRowsWorthPacking, 1, threads);
  const std::int64_t least = out.cols > most_cols ? threads : ceil_div(threads, sharing);
  return {{out.rows, kProductRows, 48, sharing},
          {out.cols, panel_cols, most_cols, least},
          {product.depth, kSlabWords, product.depth + kSlabWords}};
}

/// The part of an operand that is packed after this block, if the thread goes on in order.
Matrix upcoming(const Product& product, const Blocking& cuts, std::int64_t per_word,
                std::int64_t task, std::int64_t word_part) {
  const bool ends_task = word_part + 1 == cuts.words.count;
  if (ends_task && task + 1 == cuts.rows.count * cuts.cols.count) return {};
  const ProductBlock next = ends_task ? cuts.block(task + 1, 0) : cuts.block(task, word_part + 1);
  const Range depth{next.words.begin * per_word, next.words.end * per_word};
  const MatmulArgs& args = product.args;
  if (args.transpose_a) return part_of(args.a, depth, next.rows);
  if (!args.b || (cuts.words.count == 1 && next.rows.begin > 0)) return {};
  return args.transpose_b ? part_of(args.b, next.cols, depth) : part_of(args.b, depth, next.cols);
}

}  // namespace

Multiplier::Multiplier(Team& team, bool use_onednn)
    : team_(team), onednn_(use_onednn ? std::make_unique<OneDnnMatmul>() : nullptr) {}

void Multiplier::multiply(const MatmulArgs& args) {
  const ProductKernels& kernels = args.a.dtype == DType::kFloat32 ? fp32_ : bf16_;
  Product product{args, ceil_div(args.transpose_a ? args.a.rows : args.a.cols, kernels.per_word)};
  if (onednn_ && kernels.per_word == 2) {
    // oneDNN packs `b` again for every few rows of the result, which costs little only while both
    // are small. It has no fast kernel for a packed `b` beside strided matrices.
    const bool is_large = args.out.rows >= 512 && args.b.bytes() >= (256U << 10U);
    const bool is_dense = args.a.stride == args.a.cols && args.out.stride == args.out.cols;
    return onednn_->run(args,
                        is_large && is_dense ? pack_whole_right(kernels, product).words : nullptr);
  }
  if (args.transpose_a) product.packed = pack_whole_right(kernels, product);
  multiply_in_blocks(kernels, product);
}

void Multiplier::multiply(const QuantizedMatmulArgs& args) {
  const Int8Layout left(args.left);
  const Int8Layout right(args.right);
  const std::int64_t depth = left.panels.depth;
  const Product product{
      {.a = Matrix::dense(left.left_line(0), DType::kInt32, args.left.lines, depth),
       .out = args.out,
       .accumulate = args.accumulate,
       .bias = args.bias},
      depth,
      right.panels,
      left.scales,
      right.scales,
      right.excess};
  if (onednn_) return multiply_int8_by_onednn(product);
  multiply_in_blocks(int8_, product);
}

Panels Multiplier::pack_whole_right(const ProductKernels& kernels, const Product& product) {
  const MatmulArgs& args = product.args;
  Panels whole{nullptr, round_up(product.depth, kSlabWords), kernels.panel_cols};
  whole.words =
      shared_.reserve<float>(whole.depth * round_up(args.out.cols, whole.cols) * sizeof(float));
  // Each part is a run of the rows of `b`.
  const Cut cols(args.out.cols, whole.cols,
                 args.transpose_b ? whole.cols : args.out.cols + whole.cols);
  const Cut words(product.depth, kSlabWords, args.transpose_b ? whole.depth : 4 * kSlabWords);
  team_.share_tasks(
      cols.count * words.count, args.b.size(), [&](int /*thread*/, std::int64_t task) {
        const Range own_cols = cols.part(task / words.count);
        const Range own_words = words.part(task % words.count);
        kernels.pack_right(args, own_cols, own_words,
                           {whole.at(own_cols.begin, own_words.begin), whole.depth, whole.cols});
      });
  return whole;
}

void Multiplier::multiply_in_blocks(const ProductKernels& kernels, const Product& product) {
  const Blocking cuts = blocking_of(product, kernels.panel_cols, team_.size());
  const std::int64_t rows = round_up(cuts.rows.longest(), kSlabWords);
  const std::int64_t cols = cuts.cols.longest();
  const std::int64_t words = cuts.words.longest();
  // A thread's scratch starts with the number of the right block that it holds.
  constexpr std::int64_t kHeader = 16;
  const Matrix scratch =
      team_.scratch((kHeader + (cols + rows) * words +
                     (cuts.words.count > 1 ? rows * cols : kProductRows * kernels.panel_cols)) *
                    sizeof(float));
  const auto held_by = [&](int thread) { return scratch.slice_rows(thread, 1).as<std::int64_t>(); };
  for (int thread = 0; thread < team_.size(); ++thread) *held_by(thread) = -1;

  const std::int64_t cost = product.args.out.size() * product.depth / 16;
  const std::int64_t tasks = cuts.rows.count * cuts.cols.count;
  team_.share_tasks(tasks, cost, [&](int thread, std::int64_t task) {
    float* own = scratch.slice_rows(thread, 1).as<float>() + kHeader;
    const ProductSpace space{own + cols * words, own + (cols + rows) * words};
    const std::int64_t col_part = task / cuts.rows.count;
    for (std::int64_t i = 0; i < cuts.words.count; ++i) {
      ProductBlock block = cuts.block(task, i);
      block.upcoming = upcoming(product, cuts, kernels.per_word, task, i);
      Panels right{own, words, kernels.panel_cols};
      if (const Panels& whole = product.packed; whole.words != nullptr) {
        right = {whole.at(block.cols.begin, block.words.begin), whole.depth, whole.cols};
      } else if (const std::int64_t id = col_part * cuts.words.count + i; *held_by(thread) != id) {
        kernels.pack_right(product.args, block.cols, block.words, right);
        *held_by(thread) = id;
      }
      kernels.multiply(product, block, right, space);
    }
  });
}

void Multiplier::multiply_int8_by_onednn(const Product& product) {
  const Matrix& out = product.args.out;
  // Few enough rows at a time that their sums are still in the cache when they are scaled.
  const Cut cut(out.rows, 32, (std::int64_t{128} << 10U) * team_.size() / out.cols);
  const Matrix sums = Matrix::dense(shared_.reserve(cut.longest() * out.cols * sizeof(float)),
                                    DType::kInt32, cut.longest(), out.cols);
  for (std::int64_t i = 0; i < cut.count; ++i) {
    const Range rows = cut.part(i);
    const Matrix part = sums.slice_rows(0, rows.size());
    onednn_->run({.a = product.args.a.slice_rows(rows.begin, rows.size()), .out = part},
                 product.packed.words);
    team_.split_rows(part, [&](Range own) {
      int8_.finish(product, {rows.begin + own.begin, rows.begin + own.end},
                   part.slice_rows(own.begin, own.size()));
    });
  }
}

}  // namespace troupe::compute::cpu
