#include "compute/device_probes.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "compute/optim/adafactor.h"
#include "compute/optim/muon_args.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

void probe_linear(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t outputs = 3 * sizes.width();
  const Matrix x = bench.input(sizes.tokens(), sizes.width());
  const Matrix weight = bench.input(outputs, sizes.width());
  const Matrix y = bench.output(sizes.tokens(), outputs);
  const Matrix d_y = bench.input(sizes.tokens(), outputs);
  const Matrix d_x = bench.output(sizes.tokens(), sizes.width());
  const Matrix d_weight = bench.input_fp32(outputs, sizes.width());
  const Matrix d_bias = bench.input_fp32(1, outputs);
  Backend& backend = bench.backend();
  backend.matmul(
      {.a = x, .b = weight, .out = y, .transpose_b = true, .bias = bench.input(1, outputs, 4)});
  backend.matmul({.a = d_y, .b = weight, .out = d_x});
  backend.matmul({.a = d_y, .b = x, .out = d_weight, .transpose_a = true, .accumulate = true});
  backend.sum_rows(d_y, {d_bias, true});
  for (const Matrix& result : {y, d_x, d_weight, d_bias}) bench.keep(result);
}

/// A back end without 8-bit products takes plain ones, which for these inputs are the same.
void probe_eight_bit_linear(Workbench& bench, const ProbeSizes& sizes) {
  const Matrix x = bench.coarse_input(sizes.tokens(), sizes.width());
  const Matrix weight = bench.coarse_input(3 * sizes.width(), sizes.width());
  const Matrix d_y = bench.coarse_input(x.rows, weight.rows);
  Backend& backend = bench.backend();
  const auto lines = [&](const Matrix& matrix, bool of_columns, bool is_right) {
    const Byproducts taken = bench.byproducts(matrix, is_right);
    backend.take_byproducts(matrix, taken);
    if (!of_columns) return taken.rows;
    const Quantized columns = bench.quantized(matrix.cols, matrix.rows, is_right);
    backend.quantize_columns(matrix, taken.column_peaks, columns);
    return columns;
  };
  for (const MatmulArgs& args : {
           MatmulArgs{x, weight, bench.output(x.rows, weight.rows), false, true, false,
                      bench.input(1, weight.rows, 4)},
           MatmulArgs{d_y, weight, bench.output(x.rows, x.cols)},
           MatmulArgs{d_y, x, bench.input_fp32(weight.rows, x.cols), true, false, true},
       }) {
    if (bench.quantizes()) {
      backend.quantized_matmul({lines(args.a, args.transpose_a, false),
                                lines(args.b, !args.transpose_b, true), args.out, args.accumulate,
                                args.bias});
    } else {
      backend.matmul(args);
    }
    bench.keep(args.out);
  }
}

/// No other back end rounds alike, so a kernel's byproducts are compared with a separate pass's.
void probe_eight_bit_byproducts(Workbench& bench, const ProbeSizes& sizes) {
  Backend& backend = bench.backend();
  const auto rows = [&] { return bench.input(sizes.tokens(), sizes.width()); };
  const auto compare = [&](auto args, auto kernel, const Matrix& result) {
    const Matrix right = bench.input(8, result.cols);
    std::array<Byproducts, 3> taken;
    if (bench.quantizes()) {
      taken = {bench.byproducts(result), bench.byproducts(result), bench.byproducts(right, true)};
    }
    args.byproducts = taken[0];
    (backend.*kernel)(args);
    bench.keep(result);
    std::array products{right, right};
    std::array peaks{right, right};
    if (bench.quantizes()) {
      backend.take_byproducts(result, taken[1]);
      backend.take_byproducts(right, taken[2]);
      for (const int i : {0, 1}) {
        products[i] = bench.output_fp32(result.rows, right.rows);
        peaks[i] = Matrix::dense(taken[i].column_peaks, DType::kFloat32, 1, result.cols);
        backend.quantized_matmul({taken[i].rows, taken[2].rows, products[i]});
      }
    }
    bench.keep_whether_equal(products[0], products[1]);
    bench.keep_whether_equal(peaks[0], peaks[1]);
  };
  const AddNormArgs norm{.update = rows(),
                         .gain = bench.input(1, sizes.width()),
                         .epsilon = 1e-5F,
                         .sum = rows(),
                         .out = rows(),
                         .stats = bench.output_fp32(sizes.tokens(), 2)};
  const AddNormBackwardArgs d_norm{.d_out = rows(),
                                   .sum = norm.sum,
                                   .stats = norm.stats,
                                   .gain = norm.gain,
                                   .d_residual = rows(),
                                   .d_gain = {bench.output_fp32(1, sizes.width())}};
  const ActivationArgs gated{Activation::kSilu, bench.input(sizes.tokens(), 2 * sizes.width()),
                             rows()};
  const ActivationBackwardArgs d_gated{gated.kind, gated.in, rows(),
                                       bench.output(gated.in.rows, gated.in.cols)};
  compare(norm, &Backend::add_norm, norm.out);
  compare(d_norm, &Backend::add_norm_backward, d_norm.d_residual);
  compare(gated, &Backend::activation, gated.out);
  compare(d_gated, &Backend::activation_backward, d_gated.d_in);
}

void probe_embedding(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t rows = std::min<std::int64_t>(sizes.vocab, 1000);
  const Indices tokens = bench.indices(sizes.tokens(), rows);
  const Matrix out = bench.output(sizes.tokens(), sizes.width());
  const Matrix d_table = bench.output_fp32(rows, sizes.width());
  const RowScaling scaling{.scale = 1.5F, .blank = 1};
  Backend& backend = bench.backend();
  backend.embedding({.table = bench.input(rows, sizes.width()),
                     .indices = tokens,
                     .second_table = bench.input(sizes.length, sizes.width()),
                     .second_indices = bench.indices(sizes.tokens(), sizes.length),
                     .out = out,
                     .scaling = scaling});
  backend.zero(d_table.data, d_table.bytes());
  backend.embedding_backward({bench.input(out.rows, out.cols), tokens, d_table, scaling});
  bench.keep(out);
  bench.keep(d_table);
}

template <bool Centered>
void probe_norm(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t rows = sizes.tokens();
  const std::int64_t cols = sizes.width();
  const AddNormArgs forward{.residual = bench.input(rows, cols),
                            .update = bench.input(rows, cols),
                            .dropout = bench.dropout(),
                            .gain = bench.input(1, cols),
                            .bias = Centered ? bench.input(1, cols) : Matrix{},
                            .epsilon = 1e-5F,
                            .sum = bench.output(rows, cols),
                            .out = bench.output(rows, cols),
                            .stats = bench.output_fp32(rows, 2)};
  const Matrix sums = bench.output_fp32(1, cols);
  const AddNormBackwardArgs backward{.d_out = bench.input(rows, cols),
                                     .d_sum = bench.input(rows, cols),
                                     .sum = forward.sum,
                                     .stats = forward.stats,
                                     .gain = forward.gain,
                                     .dropout = forward.dropout,
                                     .d_residual = bench.output(rows, cols),
                                     .d_update = bench.output(rows, cols),
                                     .d_gain = {bench.input_fp32(1, cols), true},
                                     .d_bias = {Centered ? bench.output_fp32(1, cols) : Matrix{}},
                                     .byproducts = {sums.as<float>()}};
  bench.backend().add_norm(forward);
  bench.backend().add_norm_backward(backward);
  for (const Matrix& result : {forward.sum, forward.out, backward.d_residual, backward.d_update,
                               backward.d_gain.values, backward.d_bias.values, sums}) {
    if (result) bench.keep(result);
  }
}

void probe_head_norm(Workbench& bench, const ProbeSizes& sizes) {
  const Matrix in = bench.input(sizes.tokens(), 2 * sizes.width()).slice_cols(0, sizes.width());
  const HeadNormArgs forward{in, bench.input(1, sizes.head_size), 1e-5F,
                             bench.output(in.rows, in.cols)};
  const HeadNormBackwardArgs backward{.in = in,
                                      .gain = forward.gain,
                                      .epsilon = forward.epsilon,
                                      .d_out = bench.input(in.rows, in.cols),
                                      .d_in = bench.output(in.rows, in.cols),
                                      .d_gain = {bench.input_fp32(1, sizes.head_size), true}};
  bench.backend().head_norm(forward);
  bench.backend().head_norm_backward(backward);
  for (const Matrix& result : {forward.out, backward.d_in, backward.d_gain.values}) {
    bench.keep(result);
  }
}

void probe_elementwise(Workbench& bench, const ProbeSizes& sizes) {
  const Matrix in = bench.input(sizes.tokens(), sizes.width(), 4);
  const Matrix out = bench.output(in.rows, in.cols);
  const Matrix gradient = bench.input(in.rows, in.cols);
  const Matrix widened = bench.output_fp32(in.rows, in.cols);
  const Matrix sums = bench.output_fp32(1, in.cols);
  Backend& backend = bench.backend();
  backend.activation({.in = in, .out = out});
  backend.activation_backward(
      {.in = in, .d_out = gradient, .d_in = gradient, .byproducts = {sums.as<float>()}});
  backend.add(out, gradient, out);
  backend.convert(out, widened);
  for (const Matrix& result : {gradient, widened, sums}) bench.keep(result);
}

void probe_gated_activations(Workbench& bench, const ProbeSizes& sizes) {
  const Matrix in = bench.input(sizes.length, 2 * sizes.width(), 4);
  const Matrix out = bench.output(in.rows, sizes.width());
  const Matrix d_out = bench.input(out.rows, out.cols);
  const Matrix d_in = bench.output(in.rows, in.cols);
  const Dropout dropout = bench.dropout();
  for (const Activation kind :
       {Activation::kGelu, Activation::kRelu, Activation::kSilu, Activation::kIdentity}) {
    bench.backend().activation({kind, in, out, dropout, 0.5F});
    bench.backend().activation_backward({kind, in, d_out, d_in, dropout, 0.5F});
    bench.keep(out);
    bench.keep(d_in);
  }
  bench.backend().convert(in.slice_cols(out.cols, out.cols), out);
  bench.keep(out);
}

void probe_positions(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t half = ceil_div(sizes.head_size, 2);
  const Matrix values = bench.input(sizes.tokens(), sizes.heads * 2 * half);
  const Matrix angles = bench.output_fp32(values.rows, 2 * half);
  const Matrix timed = bench.output(values.rows, 2 * half);
  const std::int32_t* positions = bench.indices(values.rows, 100'000).ids;
  const Matrix frequencies = bench.input_fp32(1, half);
  Backend& backend = bench.backend();
  backend.sinusoids({.positions = positions, .frequencies = frequencies, .out = angles});
  backend.sinusoids({positions, frequencies, bench.input(timed.rows, timed.cols),
                     bench.input(1, timed.cols), timed});
  backend.rotary({values, angles});

  const RelativeBuckets buckets{.bidirectional = true, .count = 4, .starts = {0, 1, 3, 9}};
  const Matrix bias = bench.output(sizes.heads * sizes.length, sizes.length);
  const Matrix d_table = bench.input_fp32(std::int64_t{2} * buckets.count, sizes.heads);
  backend.relative_bias({bench.input(d_table.rows, d_table.cols), buckets, bias});
  backend.relative_bias_backward(
      {bench.input_fp32(bias.rows, bias.cols), buckets, {d_table, true}});
  for (const Matrix& result : {angles, timed, values, bias, d_table}) bench.keep(result);
}

/// One step of segments that are one token long.
void probe_lstm(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t rows = sizes.length;
  const std::int64_t cols = sizes.width();
  std::vector<std::int32_t> offsets(rows + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  const LstmStepArgs forward{.step = {.segments = {bench.place(offsets), rows, 1}},
                             .gates = bench.input(rows, 4 * cols),
                             .recurrent = bench.input(rows, 4 * cols),
                             .hidden = bench.input(rows, cols),
                             .cell = bench.input_fp32(rows, cols),
                             .out = bench.output(rows, cols),
                             .hidden_before = bench.output(rows, cols),
                             .cell_before = bench.output_fp32(rows, cols)};
  const LstmStepBackwardArgs backward{.step = forward.step,
                                      .gates = forward.gates,
                                      .cell_before = forward.cell_before,
                                      .d_out = bench.input(rows, cols),
                                      .d_last_hidden = bench.input(rows, cols),
                                      .d_cell = bench.input_fp32(rows, cols),
                                      .d_gates = bench.output(rows, 4 * cols),
                                      .d_recurrent = bench.output(rows, 4 * cols)};
  bench.backend().lstm_step(forward);
  bench.backend().lstm_step_backward(backward);
  for (const Matrix& result : {forward.hidden, forward.cell, forward.out, forward.hidden_before,
                               backward.d_cell, backward.d_gates, backward.d_recurrent}) {
    bench.keep(result);
  }
}

void run_attention(Workbench& bench, const AttentionArgs& forward) {
  const AttentionBackwardArgs args = bench.backward_of(forward);
  bench.backend().attention(forward);
  bench.backend().attention_backward(args);
  bench.keep(forward.out);
  bench.keep(args.d_q.slice_cols(0, args.d_q.stride));
  if (args.d_bias) bench.keep(args.d_bias);
}

void probe_causal_attention(Workbench& bench, const ProbeSizes& sizes) {
  run_attention(bench, bench.self_attention(sizes));
}

void probe_biased_attention(Workbench& bench, const ProbeSizes& sizes) {
  AttentionArgs args = bench.self_attention(sizes);
  args.causal = false;
  args.bias = bench.input(sizes.heads * sizes.length, sizes.length);
  args.dropout = bench.dropout();
  run_attention(bench, args);
}

template <bool Smoothed>
void probe_cross_entropy(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t rows = std::min<std::int64_t>(sizes.length, 32);
  const Matrix logits = bench.input(rows, round_up(sizes.vocab, 64), 8);
  const Matrix losses = bench.output_fp32(1, rows);
  std::int32_t* ranks = Smoothed ? bench.place(std::vector<std::int32_t>(rows)) : nullptr;
  bench.backend().cross_entropy({.logits = logits,
                                 .classes = sizes.vocab,
                                 .targets = bench.indices(rows, sizes.vocab).ids,
                                 .weights = bench.place(std::vector<float>(rows, 0.5F)),
                                 .losses = losses.as<float>(),
                                 .want_gradient = true,
                                 .smoothing = Smoothed ? 0.1F : 0,
                                 .ranks = ranks});
  if (Smoothed) bench.keep(ranks, rows);
  bench.keep(losses);
  bench.keep(logits);
}

void probe_update(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t count = sizes.tokens() * sizes.width() + 3;
  const Matrix gradients = bench.input_fp32(1, count);
  const Matrix weights = bench.input_fp32(1, count);
  const Matrix first = bench.output_fp32(1, count);
  const Matrix second = bench.output_fp32(1, count);
  const Matrix rounded = bench.output(1, count);
  auto* totals = bench.place<StepTotals>({{.loss = 1, .weight = 2}});
  auto* plan = bench.place<UpdatePlan>({{.learning_rate = 0.5F, .updates = 3}});
  Backend& backend = bench.backend();
  backend.zero(first.data, first.bytes());
  backend.zero(second.data, second.bytes());
  backend.sum({gradients.as<float>(), count, true, &totals->gradient_squares});
  backend.plan_update(totals, {}, plan);
  backend.adamw({.weights = weights.as<float>(),
                 .first_moments = first.as<float>(),
                 .second_moments = second.as<float>(),
                 .gradients = gradients.as<float>(),
                 .count = count,
                 .rounded = rounded.dtype == DType::kBfloat16 ? rounded : Matrix{},
                 .plan = plan});
  for (const Matrix& result : {weights, first, second}) bench.keep(result);
  bench.keep(rounded.dtype == DType::kBfloat16 ? rounded : weights);
}

void probe_adafactor(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t rows = sizes.tokens();
  const std::int64_t cols = sizes.width();
  const auto zeros = [&](std::int64_t count) { return bench.place(std::vector<float>(count, 0)); };
  const Matrix rounded = bench.output(rows, cols);
  double* totals = bench.place(std::vector<double>(cols + 2, 0));
  const AdafactorArgs args{.gradients = bench.input_fp32(rows, cols),
                           .weights = bench.input_fp32(rows, cols),
                           .rounded = rounded.dtype == DType::kBfloat16 ? rounded : Matrix{},
                           .all_rows = rows,
                           .row_moments = zeros(rows),
                           .column_moments = zeros(cols),
                           .column_totals = totals,
                           .row_total = totals + cols,
                           .update_squares = totals + cols + 1,
                           .column_factors = zeros(cols),
                           .row_squares = zeros(rows),
                           .weight_decay = 0.25F};
  auto* plan =
      bench.place<UpdatePlan>({{.learning_rate = 0.5F, .gradient_scale = 2, .updates = 3}});
  for (const AdafactorStage stage :
       {AdafactorStage::kMoments, AdafactorStage::kMeasure, AdafactorStage::kApply}) {
    run_stage(bench.backend(), args, stage, plan);
  }
  bench.keep(args.weights);
  bench.keep(args.rounded ? rounded : args.weights);
  bench.keep(Matrix::dense(args.row_moments, DType::kFloat32, 1, rows));
  bench.keep(Matrix::dense(args.column_moments, DType::kFloat32, 1, cols));
}

void probe_muon(Workbench& bench, const ProbeSizes& sizes) {
  const std::int64_t side = sizes.width();
  const auto made = [&] { return bench.output(side, side); };
  auto* plan = bench.place<UpdatePlan>({{.learning_rate = 0.5F, .gradient_scale = 2}});
  const MuonDirection direction{bench.input_fp32(side, side), bench.input_fp32(side, side), made(),
                                0.75F, plan};
  const MuonNormalization norm{bench.output_fp32(side, side), made(), bench.place<float>({0})};
  const MuonFactor factor{norm.gram, bench.input_fp32(side, side), made(), norm.inverse_norm};
  const Matrix rounded = factor.factor.dtype == DType::kBfloat16 ? made() : Matrix{};
  const MuonMove move{factor.factor, bench.input_fp32(side, side), rounded, 8, 0.25F, plan};
  Backend& backend = bench.backend();
  backend.muon({direction});
  backend.matmul(
      {.a = direction.direction, .b = direction.direction, .out = norm.raw, .transpose_b = true});
  backend.muon({norm});
  backend.muon({factor});
  backend.muon({move});
  for (const Matrix& result : {direction.momentum, direction.direction, norm.gram, factor.factor,
                               move.weights, rounded ? rounded : move.weights}) {
    bench.keep(result);
  }
}

}  // namespace

std::span<const Probe> probes() {
  static constexpr std::array kProbes{Probe{"linear", probe_linear},
                                      Probe{"embedding", probe_embedding},
                                      Probe{"norm", probe_norm<true>},
                                      Probe{"norm, RMS", probe_norm<false>},
                                      Probe{"head norm", probe_head_norm},
                                      Probe{"elementwise", probe_elementwise},
                                      Probe{"gated activations", probe_gated_activations},
                                      Probe{"positions", probe_positions},
                                      Probe{"LSTM", probe_lstm},
                                      Probe{"attention, causal", probe_causal_attention},
                                      Probe{"attention, bias and dropout", probe_biased_attention},
                                      Probe{"cross-entropy", probe_cross_entropy<false>},
                                      Probe{"cross-entropy, smoothed", probe_cross_entropy<true>},
                                      Probe{"update", probe_update},
                                      Probe{"update, Adafactor", probe_adafactor},
                                      Probe{"update, Muon", probe_muon},
                                      Probe{"8-bit linear", probe_eight_bit_linear, true},
                                      Probe{"8-bit byproducts", probe_eight_bit_byproducts, true}};
  return kProbes;
}

}  // namespace troupe::compute
