#include <cmath>

#include "compute/decoding/decoder_memory.h"
#include "compute/ops/op_support.h"

namespace troupe::compute {
namespace {

/// One run of the attention kernel, which holds its results for backward.
struct Attended {
  /// `inputs` has the queries, keys and values, their segments and the bias.
  Attended(Tape& tape, const AttentionArgs& inputs, const AttentionSpec& spec)
      : args(inputs),
        out(tape.result(tape.arena().allocate(args.q.dtype, args.q.rows, args.q.cols))),
        stats(tape.arena().allocate(DType::kFloat32, args.q.rows, spec.heads.queries)) {
    args.heads = spec.heads.queries;
    args.key_heads = spec.heads.keys;
    check_size("attention", "heads modulo key heads", args.heads % args.key_heads, 0);
    check_size("attention", "the keys' width", args.k.cols, args.key_heads * args.head_size());
    check_size("attention", "the number of key segments", args.key_segments.count,
               args.query_segments.count);
    if (args.bias) {
      check_size("attention", "the bias's rows", args.bias.rows,
                 args.heads * args.query_segments.longest);
      check_size("attention", "the bias's columns", args.bias.cols, args.key_segments.longest);
    }
    args.scale = spec.scaled ? 1 / std::sqrt(static_cast<float>(args.head_size())) : 1;
    args.dropout = tape.dropout(spec.dropout);
    args.out = out.values;
    args.stats = stats.as<float>();
    tape.backend().attention(args);
  }

  AttentionArgs args;
  Tensor out;
  Buffer stats;
};

Matrix half_of(const Matrix& keys_and_values, std::int64_t which) {
  const std::int64_t width = keys_and_values.cols / 2;
  return keys_and_values.slice_cols(which * width, width);
}

Tensor project_once(Tape& tape, const Tensor& source, const Linear& layer) {
  if (tape.memory() == nullptr) return linear(tape, source, layer);
  Buffer& kept = tape.memory()->source_slot();
  if (!kept) kept = linear(tape, source, layer).values;
  return {kept};
}

}  // namespace

Tensor self_attention(Tape& tape, const Tensor& qkv, const Segments& segments,
                      const AttentionSpec& spec, const Tensor& bias) {
  const auto [q, k, v] = QkvColumns(qkv.values, spec.heads);
  AttentionArgs inputs{.q = q,
                       .k = k,
                       .v = v,
                       .query_segments = segments,
                       .key_segments = segments,
                       .heads = spec.heads.queries,
                       .key_heads = spec.heads.keys,
                       .causal = spec.causal,
                       .bias = bias.values};
  if (spec.causal && tape.memory() != nullptr) tape.memory()->extend(inputs);
  const Attended attended(tape, inputs, spec);
  tape.report({"attention"}, Pass::kForward, {{"qkv", qkv.values}, {"bias", bias.values}},
              {{"out", attended.out.values}});

  tape.record([&tape, attended, heads = spec.heads, qkv, bias] {
    const Buffer d_out = Tape::take_gradient(attended.out.gradient);
    if (!d_out) return;
    Buffer d_qkv = tape.arena().allocate_like(qkv.values);
    Buffer d_bias;
    if (bias.values) {
      d_bias = tape.arena().allocate(DType::kFloat32, bias.values.rows, bias.values.cols);
    }
    const QkvColumns d(d_qkv, heads);
    tape.backend().attention_backward({attended.args, d_out, d.q, d.k, d.v, d_bias});
    tape.report({"attention"}, Pass::kBackward, {{"d_out", d_out}, {"qkv", qkv.values}},
                {{"d_qkv", d_qkv}, {"d_bias", d_bias}});
    tape.add_gradient(qkv.gradient, std::move(d_qkv));
    tape.add_gradient(bias.gradient, std::move(d_bias));
  });
  return attended.out;
}

Tensor cross_attention(Tape& tape, const Tensor& queries, const Source& source,
                       const Linear& keys_and_values, const AttentionSpec& spec) {
  const Tensor kv = project_once(tape, source.encoded, keys_and_values);
  const Attended attended(tape,
                          {.q = queries.values,
                           .k = half_of(kv.values, 0),
                           .v = half_of(kv.values, 1),
                           .query_segments = source.readers,
                           .key_segments = source.segments},
                          spec);
  tape.report({"cross_attention"}, Pass::kForward, {{"q", queries.values}, {"kv", kv.values}},
              {{"out", attended.out.values}});

  tape.record([&tape, attended, queries, kv] {
    const Buffer d_out = Tape::take_gradient(attended.out.gradient);
    if (!d_out) return;
    Buffer d_q = tape.arena().allocate_like(queries.values);
    Buffer d_kv = tape.arena().allocate_like(kv.values);
    tape.backend().attention_backward(
        {attended.args, d_out, d_q, half_of(d_kv, 0), half_of(d_kv, 1)});
    tape.report({"cross_attention"}, Pass::kBackward,
                {{"d_out", d_out}, {"q", queries.values}, {"kv", kv.values}},
                {{"d_q", d_q}, {"d_kv", d_kv}});
    tape.add_gradient(queries.gradient, std::move(d_q));
    tape.add_gradient(kv.gradient, std::move(d_kv));
  });
  return attended.out;
}

}  // namespace troupe::compute
