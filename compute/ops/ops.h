// The ops that models are written in. Tensors are [tokens, features]. Each op checks its shapes,
// throwing Error if they do not fit, and brings its own backward.
#pragma once

#include <cstdint>

#include "compute/device_batch.h"
#include "compute/ops/layers.h"
#include "compute/tape.h"

namespace troupe::compute {

struct Lookup {
  const Parameter* table = nullptr;
  Indices rows;
};

/// The sum of the rows looked up. The second lookup is optional.
Tensor embedding(Tape& tape, const Lookup& first, const Lookup& second = {});

/// x * weight^T + bias.
Tensor linear(Tape& tape, const Tensor& x, const Linear& layer);

struct Normed {
  Tensor sum;
  Tensor out;
};

/// sum = in.sum + dropout(in.update), and its layer norm.
Normed add_norm(Tape& tape, const Residual& in, const LayerNorm& norm, float dropout);

Tensor activation(Tape& tape, const Tensor& x, Activation kind);

struct AttentionSpec {
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  bool causal = false;
  float dropout = 0;
};

/// Scaled dot-product attention within each segment. A row of `qkv` holds all queries, then all
/// keys, then all values.
Tensor self_attention(Tape& tape, const Tensor& qkv, const Segments& segments,
                      const AttentionSpec& spec);

struct ClassifierSpec {
  /// Both as in CrossEntropyArgs.
  float smoothing = 0;
  std::int32_t* ranks = nullptr;
};

/// Each token's weighted cross-entropy under the logits x * table^T, as one fp32 row.
///
/// This ends a model: what backward differentiates is the sum of the result. The logits exist only
/// a few tokens at a time, so their gradient is taken here and now.
Buffer classifier_loss(Tape& tape, const Tensor& x, const Parameter& table,
                       const DeviceBatch& batch, const ClassifierSpec& spec);

}  // namespace troupe::compute
