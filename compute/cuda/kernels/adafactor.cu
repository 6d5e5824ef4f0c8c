#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

/// Columns are summed over runs of this many rows in fp32, and the runs in double precision.
constexpr int kRowsPerRun = 64;

/// A warp for each row, which sums the squares of its gradient or, when measuring, of its update.
template <int N>
__global__ void __launch_bounds__(kBlock) adafactor_rows_kernel(AdafactorArgs args) {
  const std::int64_t row = thread_number() / kWarp;
  if (row >= args.gradients.rows || args.plan->skip != 0) return;
  const bool measuring = args.stage == AdafactorStage::kMeasure;
  const float scale = measuring ? args.row_factor(row) : args.plan->gradient_scale;
  float squares = 0;
  for (std::int64_t col = lane() * N; col < args.gradients.cols; col += kWarp * N) {
    Floats<N> values = load<N>(element<float>(args.gradients, row, col));
    const Floats<N> factors = measuring ? load<N>(args.column_factors + col) : Floats<N>{};
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      const float value =
          measuring ? adafactor_update(values.at[i], scale, factors.at[i]) : values.at[i] * scale;
      squares += value * value;
    }
  }
  squares = across_lanes(squares, Plus{});
  if (lane() != 0) return;
  if (measuring) {
    args.row_squares[row] = squares;
  } else if (!args.advance_row(row, squares, args.new_share())) {
    args.plan->wrote_non_finite = 1;
  }
}

struct ColumnParams {
  AdafactorArgs args;
  /// fp32, a row for each run.
  Matrix partials;
};

template <int N>
__global__ void __launch_bounds__(kBlock) adafactor_runs_kernel(ColumnParams params) {
  const Matrix& gradients = params.args.gradients;
  const auto [run, col] = own_cell<N>(gradients.cols);
  if (run >= params.partials.rows || params.args.plan->skip != 0) return;
  const float scale = params.args.plan->gradient_scale;
  const std::int64_t end = smaller((run + 1) * kRowsPerRun, gradients.rows);
  Floats<N> squares{};
  for (std::int64_t row = run * kRowsPerRun; row < end; ++row) {
    Floats<N> values = load<N>(element<float>(gradients, row, col));
    values *= scale;
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) squares.at[i] += values.at[i] * values.at[i];
  }
  store(element<float>(params.partials, run, col), squares);
}

/// A thread for each column.
__global__ void __launch_bounds__(kBlock) adafactor_columns_kernel(ColumnParams params) {
  const AdafactorArgs& args = params.args;
  const std::int64_t col = thread_number();
  if (col >= args.gradients.cols || args.plan->skip != 0) return;
  if (args.stage == AdafactorStage::kMeasure) {
    if (!args.finish_column(col)) args.plan->wrote_non_finite = 1;
    return;
  }
  double squares = 0;
  for (std::int64_t run = 0; run < params.partials.rows; ++run) {
    squares += *element<float>(params.partials, run, col);
  }
  args.contribute_column(col, squares, args.new_share());
}

/// A warp for each row, so that its factors, which take double precision, are worked out seldom.
template <int N>
__global__ void __launch_bounds__(kBlock) adafactor_apply_kernel(AdafactorArgs args) {
  const std::int64_t row = thread_number() / kWarp;
  if (row >= args.gradients.rows || args.plan->skip != 0) return;
  const AdafactorMove move = args.move();
  const float row_factor = args.row_factor(row);
  float taint = 0;
  for (std::int64_t col = lane() * N; col < args.gradients.cols; col += kWarp * N) {
    Floats<N> weights = load<N>(element<float>(args.weights, row, col));
    const Floats<N> gradients = load<N>(element<float>(args.gradients, row, col));
    const Floats<N> factors = load<N>(args.column_factors + col);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      weights.at[i] =
          move.apply(weights.at[i], adafactor_update(gradients.at[i], row_factor, factors.at[i]));
      taint += weights.at[i] * 0;
    }
    store(element<float>(args.weights, row, col), weights);
    if (args.rounded.data != nullptr) store(element<Bfloat16>(args.rounded, row, col), weights);
  }
  if (taint != 0) args.plan->wrote_non_finite = 1;
}

template <int N>
void run_adafactor(const Queue& queue, const AdafactorArgs& args) {
  const Matrix& gradients = args.gradients;
  const Grid by_rows = thread_per_item(gradients.rows * kWarp);
  const Grid by_columns = thread_per_item(gradients.cols);
  if (args.stage == AdafactorStage::kApply) {
    return launch(queue, adafactor_apply_kernel<N>, by_rows, args);
  }
  if (args.stage == AdafactorStage::kMeasure) {
    launch(queue, adafactor_columns_kernel, by_columns, {args, {}});
  } else if (args.factored) {
    const Matrix partials =
        scratch_matrix(queue, ceil_div(gradients.rows, kRowsPerRun), gradients.cols);
    launch(queue, adafactor_runs_kernel<N>, thread_per_item(partials.size() / N), {args, partials});
    launch(queue, adafactor_columns_kernel, by_columns, {args, partials});
  }
  launch(queue, adafactor_rows_kernel<N>, by_rows, args);
}

}  // namespace

void adafactor(const Queue& queue, const AdafactorArgs& args) {
  if (rows_are_packs({args.gradients, args.weights, args.rounded}) &&
      on_pack_boundary({args.column_factors})) {
    run_adafactor<kPackWidth<float>>(queue, args);
  } else {
    run_adafactor<1>(queue, args);
  }
}

}  // namespace troupe::compute::cuda
