#include "compute/ops/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace troupe::compute {
namespace {

void check_size(std::string_view op, std::string_view what, std::int64_t got, std::int64_t wanted) {
  if (got != wanted) throw Error(fmt::format("{}: {} is {}, not {}", op, what, got, wanted));
}

/// Names an op after the layer that holds `parameter`.
OpName name_at(std::string_view op, const Parameter& parameter) {
  const std::string_view path = parameter.spec.name;
  return {op, path.substr(0, path.rfind('/'))};
}

/// Absent if `parameter` is null.
Operand weights_of(Tape& tape, std::string_view role, const Parameter* parameter) {
  if (parameter == nullptr) return {role, {}};
  Operand operand(role, tape.weights(*parameter), &parameter->spec);
  operand.is_weights = true;
  return operand;
}

// d_weight (+)= d_y^T * x and d_x = d_y * weight, for y = x * weight^T.
void product_backward(Tape& tape, const Matrix& x, const Parameter& weight, const Matrix& d_y,
                      const Matrix& d_x, GradientSum d_weight) {
  tape.backend().matmul({.a = d_y,
                         .b = x,
                         .out = d_weight.values,
                         .transpose_a = true,
                         .accumulate = d_weight.accumulate});
  tape.backend().matmul({.a = d_y, .b = tape.weights(weight), .out = d_x});
}

Operand lookup_backward(Tape& tape, std::string_view role, const Lookup& lookup,
                        const Matrix& d_out) {
  if (lookup.table == nullptr) return {role, {}};
  const GradientSum d_table = tape.gradient(*lookup.table);
  if (!d_table.accumulate) tape.backend().zero(d_table.values.data, d_table.values.bytes());
  tape.backend().embedding_backward({d_out, lookup.rows, d_table.values});
  return {role, d_table.values, &lookup.table->spec};
}

struct QkvColumns {
  Matrix q;
  Matrix k;
  Matrix v;
};

QkvColumns split_qkv(const Matrix& qkv, const AttentionSpec& spec) {
  const std::int64_t head_size = qkv.cols / (spec.heads + 2 * spec.key_heads);
  const std::int64_t queries = spec.heads * head_size;
  const std::int64_t keys = spec.key_heads * head_size;
  return {qkv.slice_cols(0, queries), qkv.slice_cols(queries, keys),
          qkv.slice_cols(queries + keys, keys)};
}

// Equal chunks, as few as the device's bound on logits allows.
std::int64_t classifier_chunk(const DeviceInfo& device, std::int64_t tokens, const Matrix& table) {
  constexpr std::int64_t kMultiple = 64;
  const auto row_bytes = table.rows * static_cast<std::int64_t>(size_of(table.dtype));
  const std::int64_t most =
      std::max(device.logit_bytes / row_bytes / kMultiple, std::int64_t{1}) * kMultiple;
  return std::min(tokens, round_up(ceil_div(tokens, ceil_div(tokens, most)), kMultiple));
}

}  // namespace

Tensor embedding(Tape& tape, const Lookup& first, const Lookup& second) {
  const Operand table = weights_of(tape, "table", first.table);
  const Operand second_table = weights_of(tape, "second_table", second.table);
  if (second_table) {
    check_size("embedding", "the second table's width", second_table.cols, table.cols);
    check_size("embedding", "the second number of rows", second.rows.count, first.rows.count);
  }
  Tensor out = tape.result(tape.arena().allocate(table.dtype, first.rows.count, table.cols));
  tape.backend().embedding({table, first.rows, second_table, second.rows, out.values});
  tape.report(name_at("embedding", *first.table), Pass::kForward, {table, second_table},
              {{"out", out.values}});

  tape.record([&tape, first, second, slot = out.gradient] {
    const Buffer d_out = Tape::take_gradient(slot);
    if (!d_out) return;
    tape.report(name_at("embedding", *first.table), Pass::kBackward, {{"d_out", d_out}},
                {lookup_backward(tape, "d_table", first, d_out),
                 lookup_backward(tape, "d_second_table", second, d_out)});
  });
  return out;
}

Tensor linear(Tape& tape, const Tensor& x, const Linear& layer) {
  const Operand weight = weights_of(tape, "weight", layer.weight);
  const Operand bias = weights_of(tape, "bias", layer.bias);
  check_size("linear", "the input's width", x.values.cols, weight.cols);
  Tensor y = tape.result(tape.arena().allocate(weight.dtype, x.values.rows, weight.rows));
  tape.backend().matmul(
      {.a = x.values, .b = weight, .out = y.values, .transpose_b = true, .bias = bias});
  tape.report(name_at("linear", *layer.weight), Pass::kForward, {{"x", x.values}, weight, bias},
              {{"y", y.values}});

  tape.record([&tape, x, layer, slot = y.gradient] {
    const Buffer d_y = Tape::take_gradient(slot);
    if (!d_y) return;
    const GradientSum d_weight = tape.gradient(*layer.weight);
    const GradientSum d_bias = tape.gradient(*layer.bias);
    Buffer d_x = tape.arena().allocate_like(x.values);
    tape.backend().sum_rows(d_y, d_bias);
    product_backward(tape, x.values, *layer.weight, d_y, d_x, d_weight);
    tape.report(name_at("linear", *layer.weight), Pass::kBackward,
                {{"d_y", d_y}, {"x", x.values}, weights_of(tape, "weight", layer.weight)},
                {{"d_x", d_x},
                 {"d_weight", d_weight.values, &layer.weight->spec},
                 {"d_bias", d_bias.values, &layer.bias->spec}});
    tape.add_gradient(x.gradient, std::move(d_x));
  });
  return y;
}

Normed add_norm(Tape& tape, const Residual& in, const LayerNorm& norm, float dropout) {
  const Buffer& update = in.update.values;
  const Operand gain = weights_of(tape, "gain", norm.gain);
  const Operand bias = weights_of(tape, "bias", norm.bias);
  check_size("add_norm", "the update's width", update.cols, gain.cols);
  if (in.sum.values) check_size("add_norm", "the sum's size", in.sum.values.size(), update.size());

  Arena& arena = tape.arena();
  const Dropout site = tape.dropout(dropout);
  Normed normed{tape.result(arena.allocate_like(update)), tape.result(arena.allocate_like(update))};
  const Buffer stats = arena.allocate(DType::kFloat32, update.rows, 2);
  tape.backend().add_norm({in.sum.values, update, site, gain, bias, norm.epsilon, normed.sum.values,
                           normed.out.values, stats});
  tape.report(name_at("add_norm", *norm.gain), Pass::kForward,
              {{"residual", in.sum.values}, {"update", update}, gain, bias},
              {{"sum", normed.sum.values}, {"out", normed.out.values}, {"stats", stats}});

  tape.record([&tape, norm, site, stats, sum = normed.sum, out_slot = normed.out.gradient,
               residual_slot = in.sum.gradient, update_slot = in.update.gradient] {
    Buffer d_out = Tape::take_gradient(out_slot);
    const Buffer d_sum = Tape::take_gradient(sum.gradient);
    if (!d_out) {
      d_out = tape.arena().allocate_like(sum.values);
      tape.backend().zero(d_out.data, d_out.bytes());
    }
    const Buffer d_residual = tape.arena().allocate_like(d_out);
    const Buffer d_update = site.active() ? tape.arena().allocate_like(d_out) : Buffer{};
    const GradientSum d_gain = tape.gradient(*norm.gain);
    const GradientSum d_bias = tape.gradient(*norm.bias);
    tape.backend().add_norm_backward({d_out, d_sum, sum.values, stats, tape.weights(*norm.gain),
                                      site, d_residual, d_update, d_gain, d_bias});
    tape.report(name_at("add_norm", *norm.gain), Pass::kBackward,
                {{"d_out", d_out},
                 {"d_sum", d_sum},
                 {"sum", sum.values},
                 {"stats", stats},
                 weights_of(tape, "gain", norm.gain)},
                {{"d_residual", d_residual},
                 {"d_update", d_update},
                 {"d_gain", d_gain.values, &norm.gain->spec},
                 {"d_bias", d_bias.values, &norm.bias->spec}});
    tape.add_gradient(residual_slot, d_residual);
    tape.add_gradient(update_slot, d_update ? d_update : d_residual);
  });
  return normed;
}

Tensor activation(Tape& tape, const Tensor& x, Activation kind) {
  Tensor y = tape.result(tape.arena().allocate_like(x.values));
  tape.backend().activation({kind, x.values, y.values});
  tape.report({"activation"}, Pass::kForward, {{"x", x.values}}, {{"y", y.values}});

  tape.record([&tape, x, kind, slot = y.gradient] {
    const Buffer d_y = Tape::take_gradient(slot);
    if (!d_y) return;
    const bool in_place = d_y.is_sole_owner() && !tape.is_watched();
    const Buffer d_x = in_place ? d_y : tape.arena().allocate_like(d_y);
    tape.backend().activation_backward({kind, x.values, d_y, d_x});
    tape.report({"activation"}, Pass::kBackward, {{"d_y", d_y}, {"x", x.values}}, {{"d_x", d_x}});
    tape.add_gradient(x.gradient, d_x);
  });
  return y;
}

Tensor self_attention(Tape& tape, const Tensor& qkv, const Segments& segments,
                      const AttentionSpec& spec) {
  const auto [q, k, v] = split_qkv(qkv.values, spec);
  check_size("self_attention", "the input's width", qkv.values.cols, q.cols + k.cols + v.cols);
  check_size("self_attention", "heads modulo key heads", spec.heads % spec.key_heads, 0);

  Tensor out = tape.result(tape.arena().allocate(q.dtype, q.rows, q.cols));
  const Buffer stats = tape.arena().allocate(DType::kFloat32, q.rows, spec.heads);
  AttentionArgs args{.q = q,
                     .k = k,
                     .v = v,
                     .query_segments = segments,
                     .key_segments = segments,
                     .heads = spec.heads,
                     .key_heads = spec.key_heads,
                     .causal = spec.causal,
                     .dropout = tape.dropout(spec.dropout),
                     .out = out.values,
                     .stats = stats.as<float>()};
  args.scale = 1 / std::sqrt(static_cast<float>(args.head_size()));
  tape.backend().attention(args);
  tape.report({"attention"}, Pass::kForward, {{"qkv", qkv.values}}, {{"out", out.values}});

  // `out` and `stats` are held for `args`, which only points into them.
  tape.record([&tape, args, spec, qkv, out, stats] {
    const Buffer d_out = Tape::take_gradient(out.gradient);
    if (!d_out) return;
    Buffer d_qkv = tape.arena().allocate_like(qkv.values);
    const QkvColumns d = split_qkv(d_qkv, spec);
    tape.backend().attention_backward({args, d_out, d.q, d.k, d.v});
    tape.report({"attention"}, Pass::kBackward, {{"d_out", d_out}, {"qkv", qkv.values}},
                {{"d_qkv", d_qkv}});
    tape.add_gradient(qkv.gradient, std::move(d_qkv));
  });
  return out;
}

Buffer classifier_loss(Tape& tape, const Tensor& x, const Parameter& table,
                       const DeviceBatch& batch, const ClassifierSpec& spec) {
  const Operand weights = weights_of(tape, "table", &table);
  const std::int64_t tokens = x.values.rows;
  check_size("classifier_loss", "the input's width", x.values.cols, weights.cols);
  check_size("classifier_loss", "the number of tokens", tokens, batch.tokens.count);

  Backend& backend = tape.backend();
  const bool training = tape.wants_gradients();
  const std::int64_t chunk = classifier_chunk(backend.info(), tokens, weights);
  Buffer losses = tape.arena().allocate(DType::kFloat32, 1, tokens);
  const Buffer d_x = training ? tape.arena().allocate_like(x.values) : Buffer{};
  const Buffer logit_memory = tape.arena().allocate(weights.dtype, chunk, weights.rows);
  GradientSum d_table;
  for (std::int64_t first = 0; first < tokens; first += chunk) {
    const std::int64_t count = std::min(chunk, tokens - first);
    const Matrix rows = x.values.slice_rows(first, count);
    const Matrix logits = logit_memory.slice_rows(0, count);
    backend.matmul({.a = rows, .b = weights, .out = logits, .transpose_b = true});
    backend.cross_entropy({logits, table.spec.rows(), batch.targets + first,
                           batch.loss_weights + first, losses.as<float>() + first, training,
                           spec.smoothing, spec.ranks != nullptr ? spec.ranks + first : nullptr});
    if (!training) continue;
    d_table = tape.gradient(table);
    product_backward(tape, rows, table, logits, d_x.slice_rows(first, count), d_table);
  }
  const OpName name{"classifier_loss", "classifier"};
  tape.report(name, Pass::kForward, {{"x", x.values}, weights}, {{"losses", as_column(losses)}});
  if (training) {
    tape.report(name, Pass::kBackward, {{"x", x.values}, weights},
                {{"d_x", d_x}, {"d_table", d_table.values, &table.spec}});
  }
  tape.add_gradient(x.gradient, d_x);
  return losses;
}

}  // namespace troupe::compute
