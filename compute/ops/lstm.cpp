// An LSTM layer. The products with the inputs, and the weights' gradients, are one matrix product
// over all tokens; only the product with the state runs step by step, on all sequences at once.
#include "compute/decoding/decoder_memory.h"
#include "compute/ops/op_support.h"

namespace troupe::compute {
namespace {

/// What backward needs of each token.
struct History {
  Buffer gates;
  Buffer hidden_before;
  Buffer cell_before;
};

struct Slots {
  GradientSlot gates;
  GradientSlot first_hidden;
  GradientSlot first_cell;
  GradientSlot out;
  GradientSlot last_hidden;
  GradientSlot last_cell;
};

Buffer copy_or_zeros(Tape& tape, const Buffer& state, DType dtype, std::int64_t sequences,
                     std::int64_t width) {
  if (!state) return zeros(tape, dtype, sequences, width);
  check_size("lstm", "the state's rows", state.rows, sequences);
  check_size("lstm", "the state's width", state.cols, width);
  Buffer copy = tape.arena().allocate(dtype, sequences, width);
  tape.backend().convert(state, copy);
  return copy;
}

void backward(Tape& tape, const Parameter& recurrent, const LstmStep& step, const History& history,
              const Slots& slots) {
  Arena& arena = tape.arena();
  const Operand weights = weights_of(tape, "weight", &recurrent);
  const std::int64_t sequences = step.segments.count;
  const Buffer d_out = Tape::take_gradient(slots.out);
  const Buffer d_last_hidden = Tape::take_gradient(slots.last_hidden);
  const Buffer d_last_cell = Tape::take_gradient(slots.last_cell);
  const Buffer d_cell = copy_or_zeros(tape, d_last_cell, DType::kFloat32, sequences, weights.cols);
  const Buffer d_hidden = arena.allocate(weights.dtype, sequences, weights.cols);
  const Buffer d_recurrent = arena.allocate(weights.dtype, sequences, weights.rows);
  const Buffer d_gates = arena.allocate_like(history.gates);
  tape.backend().lstm_backward({step, history.gates, history.cell_before, d_out, d_last_hidden,
                                d_hidden, d_cell, d_gates, d_recurrent},
                               weights);
  const GradientOf d_weights(tape, &recurrent);
  tape.backend().matmul({.a = d_gates,
                         .b = history.hidden_before,
                         .out = d_weights.values,
                         .transpose_a = true,
                         .accumulate = d_weights.accumulate});
  tape.report(name_at("lstm", recurrent), Pass::kBackward,
              {{"d_out", d_out}, {"d_hidden", d_last_hidden}, {"d_cell", d_last_cell}, weights},
              {{"d_gates", d_gates},
               {"d_first_hidden", d_hidden},
               {"d_first_cell", d_cell},
               d_weights.as("d_weight")});
  tape.add_gradient(slots.gates, d_gates);
  tape.add_gradient(slots.first_hidden, d_hidden);
  tape.add_gradient(slots.first_cell, d_cell);
}

LstmResult run(Tape& tape, const Tensor& x, const Lstm& layer, const LstmStep& step,
               const LstmState& first) {
  Arena& arena = tape.arena();
  const Tensor gates = linear(tape, x, layer.input);
  const Operand weights = weights_of(tape, "weight", layer.recurrent.weight);
  const std::int64_t width = weights.cols;
  const std::int64_t tokens = x.values.rows;
  const std::int64_t sequences = step.segments.count;
  const Buffer hidden = copy_or_zeros(tape, first.hidden.values, weights.dtype, sequences, width);
  const Buffer cell = copy_or_zeros(tape, first.cell.values, DType::kFloat32, sequences, width);
  const History history{writable(tape, gates.values), arena.allocate(weights.dtype, tokens, width),
                        arena.allocate(DType::kFloat32, tokens, width)};
  const Buffer out = arena.allocate(weights.dtype, tokens, width);
  const Buffer recurrent = arena.allocate(weights.dtype, sequences, weights.rows);
  tape.backend().lstm({step, history.gates, recurrent, hidden, cell, out, history.hidden_before,
                       history.cell_before},
                      weights);
  tape.report(name_at("lstm", *layer.recurrent.weight), Pass::kForward,
              {{"gates", gates.values},
               {"first_hidden", first.hidden.values},
               {"first_cell", first.cell.values},
               weights},
              {{"out", out}, {"hidden", hidden}, {"cell", cell}});

  LstmResult result{tape.result(out), {tape.result(hidden), tape.result(cell)}};
  const Slots slots{gates.gradient,      first.hidden.gradient,       first.cell.gradient,
                    result.out.gradient, result.last.hidden.gradient, result.last.cell.gradient};
  tape.record([&tape, parameter = layer.recurrent.weight, step, history, slots] {
    backward(tape, *parameter, step, history, slots);
  });
  return result;
}

}  // namespace

LstmResult encode_by_lstm(Tape& tape, const Tensor& x, const Lstm& layer,
                          const Segments& segments) {
  return run(tape, x, layer, {.segments = segments, .reversed = true}, {});
}

Tensor decode_by_lstm(Tape& tape, const Tensor& x, const Lstm& layer, const Segments& segments,
                      const LstmState& first) {
  if (tape.memory() == nullptr) return run(tape, x, layer, {segments}, first).out;
  Buffer& hidden = tape.memory()->state_slot();
  Buffer& cell = tape.memory()->state_slot();
  const LstmResult result =
      run(tape, x, layer, {segments}, hidden ? LstmState{{hidden}, {cell}} : first);
  hidden = result.last.hidden.values;
  cell = result.last.cell.values;
  return result.out;
}

}  // namespace troupe::compute
