// Norms and activations: the ops that work on each token alone and have no matrix of weights.
#include "compute/ops/op_support.h"

namespace troupe::compute {

Normed add_norm(Tape& tape, const Residual& in, const Norm& norm, float dropout) {
  const Buffer& update = in.update.values;
  const Operand gain = weights_of(tape, "gain", norm.gain);
  const Operand bias = weights_of(tape, "bias", norm.bias);
  check_size("add_norm", "the update's width", update.cols, gain.cols);
  if (in.sum.values) check_size("add_norm", "the sum's size", in.sum.values.size(), update.size());

  Arena& arena = tape.arena();
  const Dropout site = tape.dropout(dropout);
  Normed normed{tape.result(arena.allocate_like(update)), tape.result(arena.allocate_like(update))};
  const Buffer stats = arena.allocate(DType::kFloat32, update.rows, 2);
  normed.out.digest = {arena, update, needs_of_input(tape, update)};
  tape.backend().add_norm({in.sum.values, update, site, gain, bias, norm.epsilon, normed.sum.values,
                           normed.out.values, stats, normed.out.digest.places()});
  tape.report(name_at("add_norm", *norm.gain), Pass::kForward,
              {{"residual", in.sum.values}, {"update", update}, gain, bias},
              {{"sum", normed.sum.values}, {"out", normed.out.values}, {"stats", stats}});

  tape.record([&tape, norm, site, stats, sum = normed.sum, out_slot = normed.out.gradient,
               residual_slot = in.sum.gradient, update_slot = in.update.gradient,
               needs = in.update.gradient_needs] {
    Buffer d_out = Tape::take_gradient(out_slot);
    const Buffer d_sum = Tape::take_gradient(sum.gradient);
    if (!d_out) d_out = zeros(tape, sum.values.dtype, sum.values.rows, sum.values.cols);
    const Buffer d_residual = tape.arena().allocate_like(d_out);
    const Buffer d_update = site.active() ? tape.arena().allocate_like(d_out) : Buffer{};
    const GradientOf d_gain(tape, norm.gain);
    const GradientOf d_bias(tape, norm.bias);
    Digest digest(tape.arena(), d_residual, needs);
    tape.backend().add_norm_backward({d_out, d_sum, sum.values, stats, tape.weights(*norm.gain),
                                      site, d_residual, d_update, d_gain, d_bias, digest.places()});
    tape.report(name_at("add_norm", *norm.gain), Pass::kBackward,
                {{"d_out", d_out},
                 {"d_sum", d_sum},
                 {"sum", sum.values},
                 {"stats", stats},
                 weights_of(tape, "gain", norm.gain)},
                {{"d_residual", d_residual},
                 {"d_update", d_update},
                 d_gain.as("d_gain"),
                 d_bias.as("d_bias")});
    tape.add_gradient(residual_slot, d_residual);
    tape.add_gradient(update_slot, d_update ? d_update : d_residual, std::move(digest));
  });
  return normed;
}

Tensor normalize_heads(Tape& tape, const Tensor& qkv, const Heads& heads, const Norm& queries,
                       const Norm& keys) {
  const Operand query_gain = weights_of(tape, "query_gain", queries.gain);
  const Operand key_gain = weights_of(tape, "key_gain", keys.gain);
  const QkvColumns in(qkv.values, heads);
  check_size("normalize_heads", "the queries' width", in.q.cols, heads.queries * query_gain.cols);
  check_size("normalize_heads", "the keys' width", in.k.cols, heads.keys * key_gain.cols);
  Tensor result = tape.result(tape.arena().allocate_like(qkv.values));
  const QkvColumns out(result.values, heads);
  tape.backend().head_norm({in.q, query_gain, queries.epsilon, out.q});
  tape.backend().head_norm({in.k, key_gain, keys.epsilon, out.k});
  tape.backend().convert(in.v, out.v);
  const OpName name = name_at("normalize_heads", *queries.gain);
  tape.report(name, Pass::kForward, {{"qkv", qkv.values}, query_gain, key_gain},
              {{"out", result.values}});

  tape.record([&tape, name, qkv, in, heads, queries, keys, slot = result.gradient] {
    const Buffer d_out = Tape::take_gradient(slot);
    if (!d_out) return;
    const Buffer d_qkv = tape.arena().allocate_like(d_out);
    const QkvColumns from(d_out, heads);
    const QkvColumns to(d_qkv, heads);
    const GradientOf d_query_gain(tape, queries.gain);
    const GradientOf d_key_gain(tape, keys.gain);
    tape.backend().head_norm_backward(
        {in.q, tape.weights(*queries.gain), queries.epsilon, from.q, to.q, d_query_gain});
    tape.backend().head_norm_backward(
        {in.k, tape.weights(*keys.gain), keys.epsilon, from.k, to.k, d_key_gain});
    tape.backend().convert(from.v, to.v);
    tape.report(name, Pass::kBackward, {{"d_out", d_out}, {"qkv", qkv.values}},
                {{"d_qkv", d_qkv}, d_query_gain.as("d_query_gain"), d_key_gain.as("d_key_gain")});
    tape.add_gradient(qkv.gradient, d_qkv);
  });
  return result;
}

Tensor activation(Tape& tape, const Tensor& x, const ActivationSpec& spec) {
  const Dropout site = spec.dropout > 0 ? tape.dropout(spec.dropout) : Dropout{};
  const bool is_linear = spec.kind == Activation::kIdentity && !spec.gated;
  if (is_linear && !site.active() && spec.scale == 1) return x;
  if (spec.gated) check_size("activation", "the gated width modulo 2", x.values.cols % 2, 0);

  const std::int64_t width = spec.gated ? x.values.cols / 2 : x.values.cols;
  Tensor y = tape.result(tape.arena().allocate(x.values.dtype, x.values.rows, width));
  if (!is_linear) y.digest = {tape.arena(), y.values, needs_of_input(tape, y.values)};
  tape.backend().activation({spec.kind, x.values, y.values, site, spec.scale, y.digest.places()});
  const OpName name{is_linear ? "dropout" : "activation"};
  tape.report(name, Pass::kForward, {{"x", x.values}}, {{"y", y.values}});

  tape.record([&tape, name, x, spec, site, slot = y.gradient] {
    const Buffer d_y = Tape::take_gradient(slot);
    if (!d_y) return;
    const bool in_place = !spec.gated && may_overwrite(tape, d_y);
    const Buffer d_x = in_place ? d_y : tape.arena().allocate_like(x.values);
    Digest digest(tape.arena(), d_x, x.gradient_needs);
    tape.backend().activation_backward(
        {spec.kind, x.values, d_y, d_x, site, spec.scale, digest.places()});
    tape.report(name, Pass::kBackward, {{"d_y", d_y}, {"x", x.values}}, {{"d_x", d_x}});
    tape.add_gradient(x.gradient, d_x, std::move(digest));
  });
  return y;
}

}  // namespace troupe::compute
