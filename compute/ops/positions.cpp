// The ops that tell a model where a token stands.
#include <algorithm>
#include <cmath>

#include "compute/decoding/decoder_memory.h"
#include "compute/ops/op_support.h"

namespace troupe::compute {
namespace {

Buffer turned(Tape& tape, const Buffer& qkv, const Heads& heads, const Matrix& angles,
              bool inverse) {
  Buffer out = writable(tape, qkv);
  const QkvColumns columns(out, heads);
  check_size("rotary", "the queries' width", columns.q.cols, heads.queries * angles.cols);
  tape.backend().rotary({out.slice_cols(0, columns.q.cols + columns.k.cols), angles, inverse});
  return out;
}

}  // namespace

Buffer rotary_angles(Tape& tape, const Indices& positions, const Constant& frequencies) {
  Buffer angles =
      tape.arena().allocate(DType::kFloat32, positions.count, 2 * frequencies.on_device.cols);
  tape.backend().sinusoids(
      {.positions = positions.ids, .frequencies = frequencies.on_device, .out = angles});
  return angles;
}

Tensor rotary(Tape& tape, Tensor&& qkv, const Heads& heads, const Buffer& angles) {
  const Tensor in = std::move(qkv);
  check_size("rotary", "the number of tokens", in.values.rows, angles.rows);
  Tensor out = tape.result(turned(tape, in.values, heads, angles, /*inverse=*/false));
  tape.report({"rotary"}, Pass::kForward, {{"qkv", in.values}}, {{"out", out.values}});

  tape.record([&tape, heads, angles, in_slot = in.gradient, slot = out.gradient] {
    const Buffer d_out = Tape::take_gradient(slot);
    if (!d_out) return;
    const Buffer d_qkv = turned(tape, d_out, heads, angles, /*inverse=*/true);
    tape.report({"rotary"}, Pass::kBackward, {{"d_out", d_out}}, {{"d_qkv", d_qkv}});
    tape.add_gradient(in_slot, d_qkv);
  });
  return out;
}

std::vector<float> timing_frequencies(std::int64_t width) {
  const std::int64_t count = width / 2;
  const auto last = static_cast<double>(std::max<std::int64_t>(count - 1, 1));
  std::vector<float> frequencies(count);
  for (std::int64_t i = 0; i < count; ++i) {
    frequencies[i] = static_cast<float>(std::pow(1e4, -static_cast<double>(i) / last));
  }
  return frequencies;
}

Tensor add_timing_signal(Tape& tape, const Tensor& x, const Indices& positions,
                         const Constant& frequencies, const Parameter* bias) {
  check_size("timing_signal", "half the width", x.values.cols / 2, frequencies.on_device.cols);
  const Operand row = weights_of(tape, "bias", bias);
  Tensor y = tape.result(tape.arena().allocate_like(x.values));
  tape.backend().sinusoids({positions.ids, frequencies.on_device, x.values, row, y.values});
  tape.report({"timing_signal"}, Pass::kForward, {{"x", x.values}, row}, {{"y", y.values}});

  tape.record([&tape, bias, in_slot = x.gradient, slot = y.gradient] {
    const Buffer d_y = Tape::take_gradient(slot);
    if (!d_y) return;
    if (const GradientOf d_bias(tape, bias); d_bias.values) {
      tape.backend().sum_rows(d_y, d_bias);
      tape.report({"timing_signal"}, Pass::kBackward, {{"d_y", d_y}}, {d_bias.as("d_bias")});
    }
    tape.add_gradient(in_slot, d_y);
  });
  return y;
}

Tensor relative_bias(Tape& tape, const Parameter& table, const RelativeBuckets& buckets,
                     const Segments& segments) {
  const Operand weights = weights_of(tape, "table", &table);
  const std::int64_t past = tape.memory() != nullptr ? tape.memory()->past() : 0;
  Tensor bias = tape.result(tape.arena().allocate(weights.dtype, weights.cols * segments.longest,
                                                  past + segments.longest));
  tape.backend().relative_bias({weights, buckets, bias.values});
  const OpName name = name_at("relative_bias", table);
  tape.report(name, Pass::kForward, {weights}, {{"bias", bias.values}});

  tape.record([&tape, &table, &buckets, name, slot = bias.gradient] {
    const Buffer d_bias = Tape::take_gradient(slot);
    if (!d_bias) return;
    const GradientOf d_table(tape, &table);
    tape.backend().relative_bias_backward({d_bias, buckets, d_table});
    tape.report(name, Pass::kBackward, {{"d_bias", d_bias}}, {d_table.as("d_table")});
  });
  return bias;
}

}  // namespace troupe::compute
