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

/// out (+)= scale * op(a) * op(b) + bias. All three matrices may be strided.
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
  /// Optional: the factor that takes scaled operands back to their real values.
  const float* scale = nullptr;
};

/// Row numbers of a table.
struct Indices {
  const std::int32_t* ids = nullptr;
  /// 0 to count - 1, stably sorted by id, so that each table row can have a single writer.
  const std::int32_t* order = nullptr;
  std::int64_t count = 0;
};

/// out[t] = table[ids[t]] + second_table[second_ids[t]]. The second table is optional.
struct EmbeddingArgs {
  Matrix table;
  Indices indices;
  Matrix second_table;
  Indices second_indices;
  Matrix out;
};

/// d_table[ids[t]] += d_out[t].
struct EmbeddingBackwardArgs {
  Matrix d_out;
  Indices indices;
  /// fp32.
  Matrix d_table;
};

/// sum = residual + dropout(update); out = layer_norm(sum) * gain + bias.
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
  GradientSum d_bias;
};

/// out = f(in).
struct ActivationArgs {
  Activation kind = Activation::kGelu;
  Matrix in;
  Matrix out;
};

/// d_in = d_out * f'(in). `d_in` may be the same memory as `d_out`.
struct ActivationBackwardArgs {
  Activation kind = Activation::kGelu;
  Matrix in;
  Matrix d_out;
  Matrix d_in;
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

/// losses[t] = weights[t] * cross_entropy(logits[t, :classes], targets[t]).
struct CrossEntropyArgs {
  /// Columns from `classes` on are padding.
  Matrix logits;
  std::int64_t classes = 0;
  const std::int32_t* targets = nullptr;
  const float* weights = nullptr;
  float* losses = nullptr;
  /// Overwrite the logits with the gradient of `losses`, and the padding with zeros.
  bool want_gradient = false;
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
