// The ways in which a model learns where its tokens are.
#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(kBlock) sinusoids_kernel(SinusoidArgs args) {
  const auto [row, col] = own_cell<N>(args.out.cols);
  if (row >= args.out.rows) return;
  const std::int64_t count = args.frequencies.cols;
  const auto position = static_cast<float>(args.positions[row]);
  Floats<N> values = load_optional<N, T>(args.base, row, col);
  values += load_optional<N, T>(args.bias, 0, col);
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    const std::int64_t at = col + i;
    if (at >= 2 * count) continue;
    float sine = 0;
    float cosine = 0;
    sincosf(position * *element<float>(args.frequencies, 0, at < count ? at : at - count), &sine,
            &cosine);
    values.at[i] += at < count ? sine : cosine;
  }
  store(element<T>(args.out, row, col), values);
}

/// A thread turns a pack of points.
template <class T, int N>
__global__ void __launch_bounds__(kBlock) rotary_kernel(RotaryArgs args) {
  const auto [row, point] = own_cell<N>(args.values.cols / 2);
  if (row >= args.values.rows) return;
  const auto half = static_cast<int>(args.angles.cols / 2);
  const int within_head = static_cast<int>(point) % half;
  T* first = element<T>(args.values, row, 2 * point - within_head);
  Floats<N> x = load<N>(first);
  Floats<N> y = load<N>(first + half);
  const Floats<N> sines = load<N>(element<float>(args.angles, row, within_head));
  const Floats<N> cosines = load<N>(element<float>(args.angles, row, half + within_head));
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    const float sine = args.inverse ? -sines.at[i] : sines.at[i];
    const float turned_x = x.at[i] * cosines.at[i] - y.at[i] * sine;
    y.at[i] = y.at[i] * cosines.at[i] + x.at[i] * sine;
    x.at[i] = turned_x;
  }
  store(first, x);
  store(first + half, y);
}

template <class T, int N>
__global__ void __launch_bounds__(kBlock) relative_bias_kernel(RelativeBiasArgs args) {
  const auto [row, col] = own_cell<N>(args.bias.cols);
  if (row >= args.bias.rows) return;
  const std::int64_t queries = args.bias.rows / args.table.cols;
  const std::int64_t head = row / queries;
  const std::int64_t query = row % queries + args.bias.cols - queries;
  Floats<N> values;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    values.at[i] = load_one(element<T>(args.table, args.buckets.row(col + i - query), head));
  }
  store(element<T>(args.bias, row, col), values);
}

// A diagonal of a head's bias has one distance, and so one bucket. Backward sums each diagonal, and
// then each bucket's diagonals.
struct DiagonalParams {
  RelativeBiasBackwardArgs args;
  /// fp32 [heads, queries + keys - 1], by rising distance from query to key.
  Matrix diagonals;
};

__global__ void __launch_bounds__(kBlock) sum_diagonals_kernel(DiagonalParams params) {
  const Matrix& d_bias = params.args.d_bias;
  const auto [head, diagonal] = own_cell<1>(params.diagonals.cols);
  if (head >= params.diagonals.rows) return;
  const std::int64_t queries = d_bias.rows / params.diagonals.rows;
  double total = 0;
  for (std::int64_t query = 0; query < queries; ++query) {
    const std::int64_t key = diagonal + query - (queries - 1);
    if (key >= 0 && key < d_bias.cols)
      total += *element<float>(d_bias, head * queries + query, key);
  }
  *element<float>(params.diagonals, head, diagonal) = static_cast<float>(total);
}

/// A warp for each entry of the table.
__global__ void __launch_bounds__(kBlock) sum_buckets_kernel(DiagonalParams params) {
  const GradientSum& d_table = params.args.d_table;
  const std::int64_t bucket = thread_number() / kWarp / d_table.values.cols;
  const std::int64_t head = thread_number() / kWarp % d_table.values.cols;
  if (bucket >= d_table.values.rows) return;
  float total = 0;
  for (std::int64_t diagonal = lane(); diagonal < params.diagonals.cols; diagonal += kWarp) {
    if (params.args.buckets.row(diagonal - (params.args.d_bias.cols - 1)) != bucket) continue;
    total += *element<float>(params.diagonals, head, diagonal);
  }
  total = across_lanes(total, Plus{});
  auto* out = element<float>(d_table.values, bucket, head);
  if (lane() == 0) *out = d_table.accumulate ? *out + total : total;
}

}  // namespace

void sinusoids(const Queue& queue, const SinusoidArgs& args) {
  with_access({args.out, args.base, args.bias}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, sinusoids_kernel<T, N>, thread_per_item(args.out.size() / N), args);
  });
}

void rotary(const Queue& queue, const RotaryArgs& args) {
  const Matrix sines = args.angles.slice_cols(0, args.angles.cols / 2);
  with_access({args.values, sines}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, rotary_kernel<T, N>, thread_per_item(args.values.size() / 2 / N), args);
  });
}

void relative_bias(const Queue& queue, const RelativeBiasArgs& args) {
  with_access({args.bias}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, relative_bias_kernel<T, N>, thread_per_item(args.bias.size() / N), args);
  });
}

void relative_bias_backward(const Queue& queue, const RelativeBiasBackwardArgs& args) {
  const Matrix& d_table = args.d_table.values;
  const Matrix diagonals =
      scratch_matrix(queue, d_table.cols, args.d_bias.rows / d_table.cols + args.d_bias.cols - 1);
  launch(queue, sum_diagonals_kernel, thread_per_item(diagonals.size()), {args, diagonals});
  launch(queue, sum_buckets_kernel, thread_per_item(d_table.size() * kWarp), {args, diagonals});
}

}  // namespace troupe::compute::cuda
