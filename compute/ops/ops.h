// The ops that models are written in. Tensors are [tokens, features]. Each op checks its shapes,
// throwing Error if they do not fit, and brings its own backward.
#pragma once

#include <cstdint>
#include <vector>

#include "compute/device_batch.h"
#include "compute/ops/layers.h"
#include "compute/tape.h"

namespace troupe::compute {

struct Lookup {
  const Parameter* table = nullptr;
  Indices rows;
  RowScaling scaling;
};

/// The sum of the rows looked up. The second lookup is optional, and is not scaled.
Tensor embedding(Tape& tape, const Lookup& first, const Lookup& second = {});

/// A copy of the rows of a dense matrix that `rows` names, in that order. It has no backward.
Buffer gather_rows(Backend& backend, Arena& arena, const Matrix& from, const Indices& rows);

/// x * weight^T + bias.
Tensor linear(Tape& tape, const Tensor& x, const Linear& layer);

// ---- Norms and activations

struct Normed {
  Tensor sum;
  Tensor out;
};

/// sum = in.sum + dropout(in.update), and its norm.
Normed add_norm(Tape& tape, const Residual& in, const Norm& norm, float dropout);

/// A row of a `qkv` holds all query heads, then all key heads, then as many value heads.
struct Heads {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
};

/// `qkv` with an RMS norm applied to each query head and each key head.
Tensor normalize_heads(Tape& tape, const Tensor& qkv, const Heads& heads, const Norm& queries,
                       const Norm& keys);

/// As in ActivationArgs.
struct ActivationSpec {
  Activation kind = Activation::kIdentity;
  bool gated = false;
  float dropout = 0;
  float scale = 1;
};

Tensor activation(Tape& tape, const Tensor& x, const ActivationSpec& spec);

// ---- Positions

/// What `rotary` needs, once for all blocks.
Buffer rotary_angles(Tape& tape, const Indices& positions, const Constant& frequencies);
/// Turns the queries and keys (Su et al., 2021), in place if nothing else holds them.
Tensor rotary(Tape& tape, Tensor&& qkv, const Heads& heads, const Buffer& angles);

/// Half as many as `width`, from 1 down to 1/10000, evenly on a log scale.
std::vector<float> timing_frequencies(std::int64_t width);
/// x + the positions' sines and cosines + an optional learned row.
Tensor add_timing_signal(Tape& tape, const Tensor& x, const Indices& positions,
                         const Constant& frequencies, const Parameter* bias = nullptr);

/// A bias for `self_attention` from a [buckets, heads] table. `buckets` must outlive backward.
Tensor relative_bias(Tape& tape, const Parameter& table, const RelativeBuckets& buckets,
                     const Segments& segments);

// ---- Attention

struct AttentionSpec {
  Heads heads;
  /// Of self-attention only.
  bool causal = false;
  /// Divides the scores by the square root of the head size.
  bool scaled = true;
  float dropout = 0;
};

/// Attention within each segment. The bias is optional.
Tensor self_attention(Tape& tape, const Tensor& qkv, const Segments& segments,
                      const AttentionSpec& spec, const Tensor& bias = {});

/// An encoder's output.
struct Source {
  Tensor encoded;
  Segments segments;
  /// The decoder's rows that attend to each of `segments`.
  Segments readers;
};

/// Attention over the source, whose keys and values come from one fused layer.
Tensor cross_attention(Tape& tape, const Tensor& queries, const Source& source,
                       const Linear& keys_and_values, const AttentionSpec& spec);

// ---- Recurrence

/// A row per sequence. The cell is fp32.
struct LstmState {
  Tensor hidden;
  Tensor cell;
};

struct LstmResult {
  Tensor out;
  LstmState last;
};

/// Reads each segment from its end to its start, from a state of zeros.
LstmResult encode_by_lstm(Tape& tape, const Tensor& x, const Lstm& layer, const Segments& segments);
/// Reads each segment in order.
Tensor decode_by_lstm(Tape& tape, const Tensor& x, const Lstm& layer, const Segments& segments,
                      const LstmState& first);

// ---- The output layer

/// x * table^T in fp32, with a column per class; rows may be strided. It has no backward.
Buffer logits(Tape& tape, const Matrix& x, const Parameter& table);

struct ClassifierSpec {
  /// Both as in CrossEntropyArgs. Ranks are for evaluation.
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
