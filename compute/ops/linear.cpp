// The ops that are a product with a table of weights: embedding, linear and the classifier.
#include <algorithm>

#include "compute/ops/op_support.h"

namespace troupe::compute {
namespace {

// d_weight (+)= d_y^T * x and d_x = d_y * weight, for y = x * weight^T.
void product_backward(Tape& tape, const Matrix& x, const Parameter& weight, const Matrix& d_y,
                      const Matrix& d_x, const GradientSum& d_weight) {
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
  tape.backend().embedding_backward({d_out, lookup.rows, d_table.values, lookup.scaling});
  return {role, d_table.values, &lookup.table->spec};
}

// Equal chunks, as few as the device's bound on logits allows.
std::int64_t classifier_chunk(const DeviceInfo& device, std::int64_t tokens, const Matrix& table) {
  constexpr std::int64_t kMultiple = 64;
  const auto row_bytes = table.rows * static_cast<std::int64_t>(size_of(table.dtype));
  const std::int64_t most =
      std::max(device.logit_bytes / row_bytes / kMultiple, std::int64_t{1}) * kMultiple;
  return std::min(tokens, round_up(ceil_div(tokens, ceil_div(tokens, most)), kMultiple));
}

struct Classified {
  /// A column.
  Buffer losses;
  /// Both only in training.
  Buffer d_x;
  GradientSum d_table;
};

Classified classify(Tape& tape, const Matrix& x, const Parameter& table,
                    const std::int32_t* targets, const float* loss_weights,
                    const ClassifierSpec& spec) {
  Backend& backend = tape.backend();
  const Matrix weights = tape.weights(table);
  const bool training = tape.wants_gradients();
  const std::int64_t chunk = classifier_chunk(backend.info(), x.rows, weights);
  Classified result{tape.arena().allocate(DType::kFloat32, x.rows, 1),
                    training ? tape.arena().allocate_like(x) : Buffer{}};
  const Buffer logit_memory = tape.arena().allocate(weights.dtype, chunk, weights.rows);
  for (std::int64_t first = 0; first < x.rows; first += chunk) {
    const std::int64_t count = std::min(chunk, x.rows - first);
    const Matrix rows = x.slice_rows(first, count);
    const Matrix scores = logit_memory.slice_rows(0, count);
    backend.matmul({.a = rows, .b = weights, .out = scores, .transpose_b = true});
    backend.cross_entropy({scores, table.spec.rows(), targets + first, loss_weights + first,
                           result.losses.as<float>() + first, training, spec.smoothing,
                           spec.ranks != nullptr ? spec.ranks + first : nullptr});
    if (!training) continue;
    result.d_table = tape.gradient(table);
    product_backward(tape, rows, table, scores, result.d_x.slice_rows(first, count),
                     result.d_table);
  }
  return result;
}

/// In training, spares the products for the tokens that have no loss.
Classified classify_scored(Tape& tape, const Matrix& x, const Parameter& table,
                           const ScoredTokens& scored, const ClassifierSpec& spec) {
  const auto gather = [&](const Matrix& from, const Indices& rows) {
    return gather_rows(tape.backend(), tape.arena(), from, rows);
  };
  const Classified part =
      classify(tape, gather(x, scored.rows), table, scored.targets, scored.loss_weights, spec);
  return {gather(part.losses, scored.places), gather(part.d_x, scored.places), part.d_table};
}

}  // namespace

Buffer gather_rows(Backend& backend, Arena& arena, const Matrix& from, const Indices& rows) {
  Buffer out = arena.allocate(from.dtype, rows.count, from.cols);
  backend.embedding({.table = from, .indices = rows, .out = out});
  return out;
}

Tensor embedding(Tape& tape, const Lookup& first, const Lookup& second) {
  const Operand table = weights_of(tape, "table", first.table);
  const Operand second_table = weights_of(tape, "second_table", second.table);
  if (second_table) {
    check_size("embedding", "the second table's width", second_table.cols, table.cols);
    check_size("embedding", "the second number of rows", second.rows.count, first.rows.count);
  }
  Tensor out = tape.result(tape.arena().allocate(table.dtype, first.rows.count, table.cols));
  tape.backend().embedding(
      {table, first.rows, second_table, second.rows, out.values, first.scaling});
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
  tape.backend().matmul({.a = x.values,
                         .b = weight,
                         .out = y.values,
                         .transpose_b = true,
                         .bias = bias,
                         .generating = tape.memory() != nullptr});
  tape.report(name_at("linear", *layer.weight), Pass::kForward, {{"x", x.values}, weight, bias},
              {{"y", y.values}});

  tape.record([&tape, x, layer, slot = y.gradient] {
    const Buffer d_y = Tape::take_gradient(slot);
    if (!d_y) return;
    const GradientOf d_weight(tape, layer.weight);
    const GradientOf d_bias(tape, layer.bias);
    Buffer d_x = tape.arena().allocate_like(x.values);
    if (d_bias.values) tape.backend().sum_rows(d_y, d_bias);
    product_backward(tape, x.values, *layer.weight, d_y, d_x, d_weight);
    tape.report(name_at("linear", *layer.weight), Pass::kBackward,
                {{"d_y", d_y}, {"x", x.values}, weights_of(tape, "weight", layer.weight)},
                {{"d_x", d_x}, d_weight.as("d_weight"), d_bias.as("d_bias")});
    tape.add_gradient(x.gradient, std::move(d_x));
  });
  return y;
}

Buffer logits(Tape& tape, const Matrix& x, const Parameter& table) {
  const Matrix weights = tape.weights(table);
  check_size("logits", "the input's width", x.cols, weights.cols);
  Buffer out = tape.arena().allocate(DType::kFloat32, x.rows, weights.rows);
  tape.backend().matmul(
      {.a = x, .b = weights, .out = out, .transpose_b = true, .generating = true});
  out.cols = table.spec.rows();
  return out;
}

Buffer classifier_loss(Tape& tape, const Tensor& x, const Parameter& table,
                       const DeviceBatch& batch, const ClassifierSpec& spec) {
  const Operand weights = weights_of(tape, "table", &table);
  const std::int64_t tokens = x.values.rows;
  check_size("classifier_loss", "the input's width", x.values.cols, weights.cols);
  check_size("classifier_loss", "the number of tokens", tokens, batch.tokens.count);

  const bool training = tape.wants_gradients();
  auto [losses, d_x, d_table] =
      training && batch.scored.rows.count > 0
          ? classify_scored(tape, x.values, table, batch.scored, spec)
          : classify(tape, x.values, table, batch.targets, batch.loss_weights, spec);
  const OpName name{"classifier_loss", "classifier"};
  tape.report(name, Pass::kForward, {{"x", x.values}, weights}, {{"losses", losses}});
  if (training) {
    tape.report(name, Pass::kBackward, {{"x", x.values}, weights},
                {{"d_x", d_x}, {"d_table", d_table.values, &table.spec}});
  }
  tape.add_gradient(x.gradient, d_x);
  static_cast<Matrix&>(losses) = Matrix::dense(losses.data, DType::kFloat32, 1, tokens);
  return losses;
}

}  // namespace troupe::compute
