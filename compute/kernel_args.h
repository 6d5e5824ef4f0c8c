// The operands of each kernel, and what it computes. Every pointer is to device memory.
//
// Unless a field says otherwise, the matrices of one call share a dtype (fp32 or bf16) and are
// dense, arithmetic is in fp32, and outputs are overwritten without being read. Any size above 0
// is legal, and a pointer may be aligned only to its element. The ops check shapes; kernels do not.
#pragma once

#include <cstdint>

#include "compute/formulas.h"
#include "compute/matrix.h"

namespace troupe::compute {

/// Where a parameter's gradient goes. Always fp32.
struct GradientSum {
  Matrix values;
  /// Add to `values`; otherwise they hold garbage and are overwritten.
  bool accumulate = false;
};

/// out (+)= op(a) * op(b) + bias. All three matrices may be strided.
/// `a` and `b` are never both transposed. `out` has their dtype, or fp32.
struct MatmulArgs {
  Matrix a;
  Matrix b;
  Matrix out;
  bool transpose_a = false;
  bool transpose_b = false;
  /// Only with an fp32 `out`.
  bool accumulate = false;
  /// Optional: one row, added to each row. Only when `out` has the operands' dtype.
  Matrix bias;
  /// Allows kernels that suit generation and round in another order than training's.
  bool generating = false;
};

/// One operand of a product in the device's 8-bit format: `lines` runs of `depth` numbers along the
/// summed axis, each with a LineScale. The layout is the back end's, and may depend on the side.
struct Quantized {
  /// A sum of more int8 products could overflow.
  static constexpr std::int64_t kMostDepth = 1 << 17;

  /// `bytes()` of them, aligned to 256. An optional operand is absent when null.
  std::byte* data = nullptr;
  std::int64_t lines = 0;
  std::int64_t depth = 0;
  bool is_right = false;

  explicit operator bool() const { return data != nullptr; }
  /// Room for both sizes rounded up to 128, for a byte to each 32 numbers, and for 8 to each line.
  [[nodiscard]] std::int64_t bytes() const {
    const auto padded = [](std::int64_t size) { return (size + 127) / 128 * 128; };
    return padded(lines) * (padded(depth) / 32 * 33 + 8);
  }
};

/// out[i, j] (+)= the dot product of line i of `left` and line j of `right`, + bias[j].
struct QuantizedMatmulArgs {
  Quantized left;
  Quantized right;
  /// bf16, or fp32.
  Matrix out;
  /// Only with an fp32 `out`.
  bool accumulate = false;
  /// Optional, and only with a bf16 `out`.
  Matrix bias;
};

/// What a kernel takes from a result while it holds it, which spares a pass over memory. All come
/// from the values as stored, and each is optional. Peaks and rows are only asked of bf16.
struct Byproducts {
  float* column_sums = nullptr;
  /// Each column's greatest magnitude; NaN if it holds one.
  float* column_peaks = nullptr;
  /// A line for each row. A right operand only in Backend::take_byproducts.
  Quantized rows;

  explicit operator bool() const {
    return column_sums != nullptr || column_peaks != nullptr || rows;
  }
};

/// Row numbers of a table.
struct Indices {
  const std::int32_t* ids = nullptr;
  /// 0 to count - 1, stably sorted by id, so that each table row can have a single writer.
  const std::int32_t* order = nullptr;
  std::int64_t count = 0;
};

/// How the rows of an embedding's first table are read.
struct RowScaling {
  float scale = 1;
  /// This id gives zeros, and its row gets no gradient. -1 is none.
  std::int32_t blank = -1;
};

/// out[t] = scaling(table[ids[t]]) + second_table[second_ids[t]]. The second table is optional.
/// Forward reads no `order`.
struct EmbeddingArgs {
  Matrix table;
  Indices indices;
  Matrix second_table;
  Indices second_indices;
  Matrix out;
  RowScaling scaling;
};

/// d_table[ids[t]] += scaling(d_out[t]).
struct EmbeddingBackwardArgs {
  Matrix d_out;
  Indices indices;
  /// fp32.
  Matrix d_table;
  RowScaling scaling;
};

/// sum = residual + dropout(update); out = layer_norm(sum) * gain + bias.
/// Without a bias it is an RMS norm, whose mean counts as 0: out = rms_norm(sum) * gain.
/// The norm is taken of `sum` as stored, after rounding.
struct AddNormArgs {
  /// Optional.
  Matrix residual;
  Matrix update;
  Dropout dropout;
  Matrix gain;
  Matrix bias;
  float epsilon = 0;
  Matrix sum;
  Matrix out;
  /// fp32 [tokens, 2]: each row's mean and inverse standard deviation.
  Matrix stats;
  /// Of `out`. Never column sums.
  Byproducts byproducts;
};

/// d_residual = d_sum + the norm's gradient; d_update = d_residual under the dropout mask.
struct AddNormBackwardArgs {
  Matrix d_out;
  /// Optional.
  Matrix d_sum;
  Matrix sum;
  Matrix stats;
  Matrix gain;
  Dropout dropout;
  Matrix d_residual;
  /// Present exactly when dropout is active; otherwise it would equal `d_residual`.
  Matrix d_update;
  GradientSum d_gain;
  /// Absent exactly for an RMS norm.
  GradientSum d_bias;
  /// Of `d_update`, or of `d_residual` without dropout.
  Byproducts byproducts;
};

/// An RMS norm of each head of each row, times `gain`. `in` and `out` may be strided.
struct HeadNormArgs {
  /// [tokens, heads * gain.cols].
  Matrix in;
  Matrix gain;
  float epsilon = 0;
  Matrix out;
};

/// `in`, `d_out` and `d_in` may be strided.
struct HeadNormBackwardArgs {
  Matrix in;
  Matrix gain;
  float epsilon = 0;
  Matrix d_out;
  Matrix d_in;
  GradientSum d_gain;
};

/// out = scale * dropout(f(in)). If `in` has twice the columns of `out` it is gated: f of the
/// first half of each row is multiplied by the second half.
struct ActivationArgs {
  Activation kind = Activation::kGelu;
  Matrix in;
  Matrix out;
  Dropout dropout;
  float scale = 1;
  /// Of `out`. Never column sums.
  Byproducts byproducts;
};

/// `d_in` has the shape of `in`. Unless gated, it may be the same memory as `d_out`.
struct ActivationBackwardArgs {
  Activation kind = Activation::kGelu;
  Matrix in;
  Matrix d_out;
  Matrix d_in;
  Dropout dropout;
  float scale = 1;
  /// Of `d_in`.
  Byproducts byproducts;
};

/// For n frequencies, and the fp32 angles positions[t] * frequencies[i]:
/// out[t] = base[t] + bias + (the n sines, then the n cosines, then a zero if a column is left).
/// Angles reach 1e6, so the sines need a full range reduction.
struct SinusoidArgs {
  const std::int32_t* positions = nullptr;
  /// fp32, one row.
  Matrix frequencies;
  /// Both optional. `bias` is one row.
  Matrix base;
  Matrix bias;
  Matrix out;
};

/// Turns each head of each row: its columns i and i + head_size / 2 are the x and y of a point.
struct RotaryArgs {
  /// [tokens, heads * head_size], changed in place. May be strided.
  Matrix values;
  /// fp32 [tokens, head_size], as `sinusoids` writes them.
  Matrix angles;
  /// Turns the other way, which is the backward pass.
  bool inverse = false;
};

/// Cuts the rows of a matrix into sequences. They cover every row; some may be empty.
struct Segments {
  /// count + 1 rising row numbers, from 0 to the number of rows.
  const std::int32_t* offsets = nullptr;
  std::int64_t count = 0;
  /// No segment is longer. So all are equally long when count * longest is the number of rows.
  std::int64_t longest = 0;
};

/// For each segment and head: out = dropout(softmax(scale * q * k^T + bias)) * v.
/// A query that sees no key gives zeros. The matrices may be strided.
struct AttentionArgs {
  /// [queries, heads * head_size].
  Matrix q;
  /// [keys, key_heads * head_size]. Head h uses key head h / (heads / key_heads).
  Matrix k;
  Matrix v;
  /// Equally many of each.
  Segments query_segments;
  Segments key_segments;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  /// Above 0.
  float scale = 1;
  /// Query i of n sees the first m - n + i + 1 of its segment's m keys.
  bool causal = false;
  /// Optional: [heads * query_segments.longest, key_segments.longest], indexed within a segment.
  Matrix bias;
  Dropout dropout;
  Matrix out;
  /// queries * heads floats that forward leaves for backward, in the back end's own layout.
  float* stats = nullptr;

  [[nodiscard]] std::int64_t head_size() const { return q.cols / heads; }
};

struct AttentionBackwardArgs {
  /// As given to forward, with its results.
  AttentionArgs forward;
  Matrix d_out;
  Matrix d_q;
  Matrix d_k;
  Matrix d_v;
  /// Present exactly when there is a bias: fp32, summed over the segments.
  Matrix d_bias;
};

/// bias[h * queries + i, j] = table[buckets.row(j - (i + keys - queries)), h].
struct RelativeBiasArgs {
  /// [buckets, heads].
  Matrix table;
  RelativeBuckets buckets;
  /// [heads * queries, keys].
  Matrix bias;
};

struct RelativeBiasBackwardArgs {
  /// fp32.
  Matrix d_bias;
  RelativeBuckets buckets;
  GradientSum d_table;
};

/// One time step of all segments.
struct LstmStep {
  Segments segments;
  /// From 0 up to `segments.longest`.
  std::int64_t time = 0;
  /// Goes through each segment from its last row to its first.
  bool reversed = false;

  [[nodiscard]] TROUPE_PORTABLE std::int64_t length(std::int64_t segment) const {
    return segments.offsets[segment + 1] - segments.offsets[segment];
  }
  /// Only while `time` is below the segment's length.
  [[nodiscard]] TROUPE_PORTABLE std::int64_t row(std::int64_t segment) const {
    return reversed ? segments.offsets[segment + 1] - 1 - time : segments.offsets[segment] + time;
  }
};

/// Applies LstmGates to `gates[row] + recurrent[segment]`. A segment that has ended is left alone,
/// and only this step's rows of the matrices with a row per token are written.
struct LstmStepArgs {
  LstmStep step;
  /// [tokens, 4 * width]. Overwritten with the activated gates.
  Matrix gates;
  /// [segments, 4 * width].
  Matrix recurrent;
  /// The state, [segments, width], advanced in place. `cell` is fp32.
  Matrix hidden;
  Matrix cell;
  /// [tokens, width]: the new hidden state, and the state before the step. `cell_before` is fp32.
  Matrix out;
  Matrix hidden_before;
  Matrix cell_before;
};

/// The gradient of a step's hidden state is `d_out[row]`, plus `d_last_hidden[segment]` at a
/// segment's last step and `d_next_hidden[segment]` at its others. Each of the three is optional.
struct LstmStepBackwardArgs {
  LstmStep step;
  /// As forward left them.
  Matrix gates;
  Matrix cell_before;
  Matrix d_out;
  Matrix d_last_hidden;
  Matrix d_next_hidden;
  /// fp32 [segments, width], taken back a step in place. A segment that has ended is left alone.
  Matrix d_cell;
  /// [tokens, 4 * width]: this step's rows are written.
  Matrix d_gates;
  /// [segments, 4 * width]: the same values, and zeros for a segment that has ended.
  Matrix d_recurrent;
};

/// losses[t] = weights[t] * the SoftTarget loss of logits[t, :classes] for targets[t].
struct CrossEntropyArgs {
  /// Columns from `classes` on are padding.
  Matrix logits;
  std::int64_t classes = 0;
  const std::int32_t* targets = nullptr;
  const float* weights = nullptr;
  float* losses = nullptr;
  /// Overwrite the logits with the gradient of `losses`, and the padding with zeros.
  bool want_gradient = false;
  /// Below 1, and above 0 only with two classes or more.
  float smoothing = 0;
  /// Optional: how many classes beat each target, by a higher logit or an equal one and a lower id.
  std::int32_t* ranks = nullptr;
};

/// *total += the sum of `count` values, or of their squares.
struct SumArgs {
  const float* values = nullptr;
  std::int64_t count = 0;
  bool squares = false;
  double* total = nullptr;
};

/// Applies `adamw_step` to `count` elements, unless `plan->skip` is set.
/// Sets `plan->wrote_non_finite` if a result is not finite.
struct AdamWArgs {
  float* weights = nullptr;
  float* first_moments = nullptr;
  float* second_moments = nullptr;
  const float* gradients = nullptr;
  std::int64_t count = 0;
  /// Optional: one bf16 row that receives the new weights, rounded.
  Matrix rounded;
  AdamWSettings settings;
  UpdatePlan* plan = nullptr;
};

}  // namespace troupe::compute
