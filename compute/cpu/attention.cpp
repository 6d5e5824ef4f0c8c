// Attention in blocks with a running softmax (Dao et al., 2022): only one block of scores exists at
// a time, and backward computes them again. Highway compiles this file once per instruction set.
//
// A block of scores has a row per key and a lane per query, so no sum or maximum crosses lanes.
#include <cmath>
#include <limits>
#include <utility>

#include "compute/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueryBlock = std::max(kTileCols, kTileRows);
constexpr int64_t kKeyBlock = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class Value>
using PerQuery = std::array<Value, kQueryBlock>;

/// Carves a thread's scratch memory. Given none, it only counts.
template <class T>
struct Workspace {
  static constexpr int64_t kPerWord = Words<T>::kPerWord;

  Workspace(const AttentionArgs& args, std::byte* scratch)
      : memory(reinterpret_cast<float*>(scratch)),
        width(round_up(args.head_size(), kTileCols)),
        depth(ceil_div(args.head_size(), kPerWord)),
        keys(round_up(args.key_segments.longest, kTileRows)) {}

  Rows take(int64_t rows, int64_t stride) {
    const int64_t first = std::exchange(used, used + round_up(rows * stride, 16));
    return {memory != nullptr ? memory + first : nullptr, stride};
  }
  Rows take_along(int64_t rows) { return take(rows, width / kPerWord); }
  Rows take_down(int64_t rows) { return take(rows / kPerWord, width); }
  Rows take_transposed() { return take(width / kPerWord, kQueryBlock); }

  float* memory;
  int64_t used = 0;
  /// The head size, padded; and in words.
  int64_t width;
  int64_t depth;
  int64_t keys;

  Rows k_along = take_along(keys);
  Rows v_down = take_down(keys);
  Rows q_transposed = take_transposed();
  Rows scores = take(kKeyBlock, kQueryBlock);
  /// The probabilities or the scores' gradient, with words running over keys.
  Rows by_key = take(kKeyBlock / kPerWord, kQueryBlock);
  /// The output or the queries' gradient.
  Rows query_sums = take(kQueryBlock, width);

  // For backward only.
  Rows k_down = v_down;
  Rows v_along = take_along(keys);
  Rows q_down = take_down(kQueryBlock);
  Rows d_out_down = take_down(kQueryBlock);
  Rows d_out_transposed = take_transposed();
  Rows d_probabilities = take(kKeyBlock, kQueryBlock);
  Rows probabilities_by_query = take(kKeyBlock, kQueryBlock / kPerWord);
  Rows d_scores_by_query = take(kKeyBlock, kQueryBlock / kPerWord);
  Rows d_k = take(2 * keys, width);
  Rows d_v = {memory != nullptr ? d_k.row(keys) : nullptr, width};
};

Range segment_rows(const Segments& segments, int64_t index) {
  return {segments.offsets[index], segments.offsets[index + 1]};
}

Matrix head_of(const Matrix& matrix, Range rows, int64_t head, int64_t head_size) {
  return matrix.slice_rows(rows.begin, rows.size()).slice_cols(head * head_size, head_size);
}

/// Up to kQueryBlock queries of one head: which keys they see, and their dropout.
struct QueryBlock {
  QueryBlock(const AttentionArgs& args, AttentionTask task, int64_t query_head, int64_t first)
      : head(query_head), dropout(args.dropout) {
    const Range segment = segment_rows(args.query_segments, task.segment);
    const int64_t key_count = segment_rows(args.key_segments, task.segment).size();
    rows = {segment.begin + first, std::min(segment.begin + first + kQueryBlock, segment.end)};
    next_rows = {rows.end, std::min(rows.end + kQueryBlock, segment.end)};
    bias_row = head * args.query_segments.longest + first;
    stats = args.stats + head * args.q.rows + rows.begin;
    const auto seen_by = [&](int64_t i) {
      const int64_t query = first + std::min(i, rows.size() - 1);
      return args.causal ? std::max<int64_t>(key_count - segment.size() + query + 1, 0) : key_count;
    };
    keys = seen_by(kQueryBlock);
    for (int64_t i = 0; i < kQueryBlock; ++i) seen[i] = static_cast<float>(seen_by(i));
    if (!dropout.active()) return;
    for (int64_t i = 0; i < kQueryBlock; ++i) {
      const RandomKey key = dropout.row_key(rows.begin + i).fork(head);
      key_low[i] = key.low();
      key_high[i] = key.high();
    }
  }

  [[nodiscard]] Floats kept(int64_t key, int64_t lane) const {
    return dropout_factor(dropout, random_bits(Bits(hn::LoadU(kBitsTag, &key_low[lane])),
                                               Bits(hn::LoadU(kBitsTag, &key_high[lane])),
                                               Bits(static_cast<std::uint32_t>(key))));
  }

  /// The keys from `first` on that make up a block, padded to whole tiles.
  [[nodiscard]] Range key_block(int64_t first) const {
    return {first, std::min(first + kKeyBlock, round_up(keys, kTileRows))};
  }

  int64_t head;
  Dropout dropout;
  Range rows;
  /// Those of the next block, if it belongs to the same segment.
  Range next_rows;
  int64_t bias_row = 0;
  /// Each query's log of its sum of exponentials.
  float* stats = nullptr;
  /// How many keys the last query sees, and each of them.
  int64_t keys = 0;
  PerQuery<float> seen;
  PerQuery<std::uint32_t> key_low;
  PerQuery<std::uint32_t> key_high;
};

/// Leaves the block's scores in `space.scores`, biased and masked. Returns the scale still to
/// apply.
template <class T>
float compute_scores(const AttentionArgs& args, const QueryBlock& block, Range keys,
                     const Workspace<T>& space) {
  multiply<T, false>(space.k_along.from(keys.begin).along(), space.q_transposed, space.scores,
                     {keys.size(), kQueryBlock, space.depth});
  if (args.bias) {
    for (int64_t i = 0; i < block.rows.size(); ++i) {
      const T* bias = row_of<T>(args.bias, block.bias_row + i);
      for (int64_t key = keys.begin; key < std::min(keys.end, block.keys); ++key) {
        float& score = space.scores.row(key - keys.begin)[i];
        score = score * args.scale + to_float(bias[key]);
      }
    }
  }
  for (int64_t key = std::max(keys.begin, static_cast<int64_t>(block.seen[0])); key < keys.end;
       ++key) {
    float* row = space.scores.row(key - keys.begin);
    for (int64_t lane = 0; lane < kQueryBlock; lane += kLanes) {
      store(if_less(Floats(static_cast<float>(key)), load(&block.seen[lane]), load(row + lane),
                    Floats(-kInfinity)),
            row + lane);
    }
  }
  return args.bias ? 1 : args.scale;
}

template <class T>
void attend(const AttentionArgs& args, const QueryBlock& block, const Workspace<T>& space) {
  constexpr int64_t kPerWord = Words<T>::kPerWord;
  pack_transposed<T>(head_of(args.q, block.rows, block.head, args.head_size()), space.q_transposed);
  prefetch(head_of(args.out, block.rows, block.head, args.head_size()));
  prefetch(head_of(args.q, block.next_rows, block.head, args.head_size()));
  std::fill_n(space.query_sums.data, kQueryBlock * space.width, 0.0F);
  // The highest score so far, and the sum of exponentials relative to it.
  PerQuery<float> tops;
  PerQuery<float> totals{};
  tops.fill(std::numeric_limits<float>::lowest());

  for (int64_t first = 0; first < block.keys; first += kKeyBlock) {
    const Range keys = block.key_block(first);
    const Floats scale(compute_scores(args, block, keys, space));
    PerQuery<float> shrink;
    for (int64_t lane = 0; lane < kQueryBlock; lane += kLanes) {
      const float* scores = space.scores.data + lane;
      Floats highest(-kInfinity);
      for (int64_t k = 0; k < keys.size(); k += 2) {
        highest = max_of(
            highest, max_of(load(scores + k * kQueryBlock), load(scores + (k + 1) * kQueryBlock)));
      }
      const Floats top = max_of(load(&tops[lane]), highest * scale);
      const Floats old_share = exp_of(load(&tops[lane]) - top);
      Floats total = load(&totals[lane]) * old_share;
      for (int64_t k = 0; k < keys.size(); k += kPerWord) {
        std::array<Floats, kPerWord> odds;
        for (int64_t j = 0; j < kPerWord; ++j) {
          odds[j] = exp_of(load(scores + (k + j) * kQueryBlock) * scale - top);
          total += odds[j];
          if (block.dropout.active()) odds[j] = odds[j] * block.kept(first + k + j, lane);
        }
        store(Words<T>::join(odds), space.by_key.row(k / kPerWord) + lane);
      }
      store(top, &tops[lane]);
      store(total, &totals[lane]);
      store(old_share, &shrink[lane]);
    }
    if (first > 0) {
      unpack<float>(space.query_sums,
                    Matrix::dense(space.query_sums.data, DType::kFloat32, kQueryBlock, space.width),
                    [&](int64_t i) { return shrink[i]; });
    }
    multiply<T, true>(space.by_key.down(), space.v_down.from(first / kPerWord), space.query_sums,
                      {kQueryBlock, space.width, keys.size() / kPerWord});
  }

  unpack<T>(space.query_sums, head_of(args.out, block.rows, block.head, args.head_size()),
            [&](int64_t i) { return block.seen[i] > 0 ? 1 / totals[i] : 0; });
  for (int64_t i = 0; i < block.rows.size(); ++i) {
    block.stats[i] = block.seen[i] > 0 ? tops[i] + std::log(totals[i]) : 0;
  }
}

/// Each query's dot product of its output with that output's gradient.
template <class T>
PerQuery<float> output_dots(const Matrix& out, const Matrix& d_out) {
  PerQuery<float> dots{};
  for (int64_t r = 0; r < out.rows; ++r) {
    Floats dot(0.0F);
    for_vectors(0, out.cols, [&](int64_t i, auto n) {
      dot += load(row_of<T>(out, r) + i, n) * load(row_of<T>(d_out, r) + i, n);
    });
    dots[r] = sum_of_lanes(dot);
  }
  return dots;
}

template <class T>
void attend_backward(const AttentionBackwardArgs& backward, const QueryBlock& block,
                     const Workspace<T>& space) {
  using Element = typename Words<T>::Element;
  constexpr int64_t kPerWord = Words<T>::kPerWord;
  const AttentionArgs& args = backward.forward;
  const auto own = [&](const Matrix& matrix) {
    return head_of(matrix, block.rows, block.head, args.head_size());
  };
  pack_transposed<T>(own(args.q), space.q_transposed);
  pack_transposed<T>(own(backward.d_out), space.d_out_transposed);
  pack_down<T>(own(args.q), kQueryBlock, space.q_down);
  pack_down<T>(own(backward.d_out), kQueryBlock, space.d_out_down);
  std::fill_n(space.query_sums.data, kQueryBlock * space.width, 0.0F);
  const PerQuery<float> dots = output_dots<T>(own(args.out), own(backward.d_out));
  prefetch(own(backward.d_q));
  for (const Matrix* next : {&args.q, &args.out, &backward.d_out}) {
    prefetch(head_of(*next, block.next_rows, block.head, args.head_size()));
  }
  PerQuery<float> log_totals{};
  std::copy_n(block.stats, block.rows.size(), log_totals.begin());

  for (int64_t first = 0; first < block.keys; first += kKeyBlock) {
    const Range keys = block.key_block(first);
    const Floats scale(compute_scores(args, block, keys, space));
    multiply<T, false>(space.v_along.from(first).along(), space.d_out_transposed,
                       space.d_probabilities, {keys.size(), kQueryBlock, space.depth});
    const bool has_bias = static_cast<bool>(backward.d_bias);
    for (int64_t lane = 0; lane < kQueryBlock; lane += kLanes) {
      const Floats log_total = load(&log_totals[lane]);
      const Floats dot = load(&dots[lane]);
      for (int64_t k = 0; k < keys.size(); k += kPerWord) {
        std::array<Floats, kPerWord> d_scores;
        for (int64_t j = 0; j < kPerWord; ++j) {
          const int64_t at = (k + j) * kQueryBlock + lane;
          const Floats probability = exp_of(load(space.scores.data + at) * scale - log_total);
          const Floats kept =
              block.dropout.active() ? probability * block.kept(first + k + j, lane) : probability;
          d_scores[j] = kept * load(space.d_probabilities.data + at) - probability * dot;
          store(kept, reinterpret_cast<Element*>(space.probabilities_by_query.data) + at);
          store(d_scores[j], reinterpret_cast<Element*>(space.d_scores_by_query.data) + at);
          if (has_bias) store(d_scores[j], space.scores.data + at);
        }
        store(Words<T>::join(d_scores), space.by_key.row(k / kPerWord) + lane);
      }
    }
    for (int64_t i = 0; has_bias && i < block.rows.size(); ++i) {
      auto* d_bias = row_of<float>(backward.d_bias, block.bias_row + i);
      for (int64_t key = first; key < std::min(keys.end, block.keys); ++key) {
        d_bias[key] += space.scores.row(key - first)[i];
      }
    }
    const ProductSize over_queries{keys.size(), space.width, kQueryBlock / kPerWord};
    multiply<T, true>(space.probabilities_by_query.along(), space.d_out_down, space.d_v.from(first),
                      over_queries);
    multiply<T, true>(space.d_scores_by_query.along(), space.q_down, space.d_k.from(first),
                      over_queries);
    multiply<T, true>(space.by_key.down(), space.k_down.from(first / kPerWord), space.query_sums,
                      {kQueryBlock, space.width, keys.size() / kPerWord});
  }
  unpack<T>(space.query_sums, own(backward.d_q), [&](int64_t /*row*/) { return args.scale; });
}

template <class Body>
void for_query_blocks(const AttentionArgs& args, AttentionTask task, const Body& body) {
  const int64_t sharing = args.heads / args.key_heads;
  const int64_t queries = segment_rows(args.query_segments, task.segment).size();
  const int64_t blocks = ceil_div(queries, kQueryBlock);
  for (int64_t i = task.part; i < sharing * blocks; i += task.parts) {
    body(QueryBlock(args, task, task.key_head * sharing + i / blocks, i % blocks * kQueryBlock));
  }
}

Matrix keys_of(const Matrix& matrix, const AttentionArgs& args, AttentionTask task) {
  return head_of(matrix, segment_rows(args.key_segments, task.segment), task.key_head,
                 args.head_size());
}

template <class T>
std::size_t scratch_bytes(const AttentionArgs& args) {
  return Workspace<T>(args, nullptr).used * sizeof(float);
}

template <class T>
TROUPE_KERNEL void forward(const AttentionArgs& args, AttentionTask task, std::byte* scratch) {
  const Workspace<T> space(args, scratch);
  const Matrix k = keys_of(args.k, args, task);
  const int64_t padded = round_up(k.rows, kTileRows);
  pack_along<T>(k, padded, space.k_along);
  pack_down<T>(keys_of(args.v, args, task), padded, space.v_down);
  for_query_blocks(args, task, [&](const QueryBlock& block) { attend(args, block, space); });
}

template <class T>
int64_t key_sum_floats(const AttentionArgs& args) {
  const Workspace<T> space(args, nullptr);
  return 2 * space.keys * space.width;
}

/// `sums` has the keys' gradient, and from row `keys` on the values'.
template <class T>
void store_key_gradients(const AttentionBackwardArgs& args, AttentionTask task, Rows sums,
                         int64_t keys) {
  unpack<T>(sums, keys_of(args.d_k, args.forward, task),
            [&](int64_t /*row*/) { return args.forward.scale; });
  unpack<T>(sums.from(keys), keys_of(args.d_v, args.forward, task),
            [](int64_t /*row*/) { return 1.0F; });
}

template <class T>
TROUPE_KERNEL void backward(const AttentionBackwardArgs& backward_args, AttentionTask task,
                            std::byte* scratch) {
  const AttentionArgs& args = backward_args.forward;
  Workspace<T> space(args, scratch);
  if (task.parts > 1) {
    space.d_k.data = task.key_sums + task.part * key_sum_floats<T>(args);
    space.d_v = space.d_k.from(space.keys);
  }
  const Matrix k = keys_of(args.k, args, task);
  const int64_t padded = round_up(k.rows, kTileRows);
  pack_along<T>(k, padded, space.k_along);
  pack_down<T>(k, padded, space.k_down);
  pack_along<T>(keys_of(args.v, args, task), padded, space.v_along);
  std::fill_n(space.d_k.data, padded * space.width, 0.0F);
  std::fill_n(space.d_v.data, padded * space.width, 0.0F);
  for_query_blocks(args, task,
                   [&](const QueryBlock& block) { attend_backward(backward_args, block, space); });
  if (task.parts == 1) store_key_gradients<T>(backward_args, task, space.d_k, space.keys);
}

template <class T>
TROUPE_KERNEL void finish_backward(const AttentionBackwardArgs& args, AttentionTask task) {
  const Workspace<T> space(args.forward, nullptr);
  const int64_t size = key_sum_floats<T>(args.forward);
  const int64_t used = segment_rows(args.forward.key_segments, task.segment).size() * space.width;
  for (float* sums : {task.key_sums, task.key_sums + size / 2}) {
    for (int64_t part = 1; part < task.parts; ++part) {
      for (int64_t i = 0; i < used; i += kLanes)
        store(load(sums + i) + load(sums + part * size + i), sums + i);
    }
  }
  store_key_gradients<T>(args, task, {task.key_sums, space.width}, space.keys);
}

AttentionKernels attention_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return AttentionKernels{scratch_bytes<T>, forward<T>, backward<T>, key_sum_floats<T>,
                            finish_backward<T>};
  });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(attention_kernels_for);

AttentionKernels select_attention_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(attention_kernels_for)(dtype);
}

}  // namespace troupe::compute::cpu
#endif
