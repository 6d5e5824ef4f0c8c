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

Digest digest_of(Tape& tape, const Matrix& matrix, const Needs& needs) {
  Digest digest(tape.arena(), matrix, needs);
  if (digest.places()) tape.backend().take_byproducts(matrix, digest.places());
  return digest;
}

// In 8 bits, each of a layer's three products has its operands scaled along its own summed axis. So
// the input, the weights and the output's gradient are each quantized by rows and by columns.

QuantizedBuffer columns_of(Tape& tape, const Matrix& matrix, const Matrix& peaks, bool is_right) {
  QuantizedBuffer columns(tape.arena(), {nullptr, matrix.cols, matrix.rows, is_right});
  tape.backend().quantize_columns(matrix, peaks.as<float>(), columns);
  return columns;
}

/// What backward needs. Empty without gradients.
struct QuantizedInput {
  QuantizedBuffer columns;
  Buffer weight_peaks;
};

QuantizedInput quantized_product(Tape& tape, const Tensor& x, const Matrix& weight,
                                 const Matrix& bias, const Matrix& y) {
  Needs needs = needs_of_input(tape, x.values);
  // The first run of a recomputed block takes no peaks, and its result can be the next one's input.
  const bool is_digested = x.digest.rows && (x.digest.column_peaks || !needs.column_peaks);
  const Digest input = is_digested ? x.digest : digest_of(tape, x.values, needs);
  needs.is_right = true;
  const Digest weights = digest_of(tape, weight, needs);
  QuantizedInput kept;
  if (tape.wants_gradients()) {
    kept = {columns_of(tape, x.values, input.column_peaks, true), weights.column_peaks};
  }
  tape.backend().quantized_matmul(
      {.left = input.rows, .right = weights.rows, .out = y, .bias = bias});
  return kept;
}

void quantized_product_backward(Tape& tape, const QuantizedInput& x, const Matrix& weight,
                                const Gradient& d_y, const Matrix& d_x,
                                const GradientSum& d_weight) {
  tape.backend().quantized_matmul({columns_of(tape, d_y.values, d_y.digest.column_peaks, false),
                                   x.columns, d_weight.values, d_weight.accumulate});
  tape.backend().quantized_matmul(
      {d_y.digest.rows, columns_of(tape, weight, x.weight_peaks, true), d_x});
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
  const bool quantizes = tape.quantizes(x.values) && tape.quantizes(y.values);
  y.gradient_needs = {static_cast<bool>(bias), quantizes, quantizes};
  QuantizedInput quantized;
  if (quantizes) {
    quantized = quantized_product(tape, x, weight, bias, y.values);
  } else {
    tape.backend().matmul({.a = x.values,
                           .b = weight,
                           .out = y.values,
                           .transpose_b = true,
                           .bias = bias,
                           .generating = tape.memory() != nullptr});
  }
  tape.report(name_at("linear", *layer.weight), Pass::kForward, {{"x", x.values}, weight, bias},
              {{"y", y.values}});

  // The columns in 8 bits stand in for the input, which is then kept only for a watcher to see.
  const Buffer kept = quantizes && !tape.is_watched() ? Buffer{} : x.values;
  tape.record([&tape, kept, quantized, layer, needs = y.gradient_needs, x_slot = x.gradient,
               slot = y.gradient] {
    auto [d_y, digest] = std::exchange(*slot, {});
    if (!d_y) return;
    if (!digest.places()) digest = digest_of(tape, d_y, needs);
    const Operand weights = weights_of(tape, "weight", layer.weight);
    const GradientOf d_weight(tape, layer.weight);
    const GradientOf d_bias(tape, layer.bias);
    Buffer d_x = tape.arena().allocate(d_y.dtype, d_y.rows, weights.cols);
    if (d_bias.values) tape.backend().sum_rows(digest.column_sums, d_bias);
    if (quantized.columns) {
      quantized_product_backward(tape, quantized, weights, {d_y, digest}, d_x, d_weight);
    } else {
      product_backward(tape, kept, *layer.weight, d_y, d_x, d_weight);
    }
    tape.report(name_at("linear", *layer.weight), Pass::kBackward,
                {{"d_y", d_y}, {"x", kept}, weights},
                {{"d_x", d_x}, d_weight.as("d_weight"), d_bias.as("d_bias")});
    tape.add_gradient(x_slot, std::move(d_x));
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
