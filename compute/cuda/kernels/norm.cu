#include <algorithm>

#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

// ---- Forward: a warp for each row

constexpr int kRowsPerBlock = 4;
/// Covers a row of 1,024 bf16 values with loads that are all in flight together.
constexpr int kNormPacks = 4;

/// A running mean and sum of squared deviations, which lose nothing when the mean is large.
struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;

  template <int N>
  __device__ __forceinline__ void add(const Floats<N>& values) {
    float own_mean = 0;
    TROUPE_UNROLL
    for (const float value : values.at) own_mean += value * (1.0F / N);
    TROUPE_UNROLL
    for (const float value : values.at) squares += (value - own_mean) * (value - own_mean);
    const float gap = own_mean - mean;
    const float share = quotient(N, count + N);
    squares += gap * gap * count * share;
    mean += gap * share;
    count += N;
  }
};

/// Writes this lane's part of a row of `sum`.
template <class T, int N>
__device__ __forceinline__ Moments add_row(const AddNormArgs& args, std::int64_t row) {
  const RandomKey key = args.dropout.active() ? args.dropout.row_key(row) : RandomKey{};
  const auto cols = static_cast<int>(args.sum.cols);
  Moments moments;
  for (int first = lane() * N; first < cols; first += kNormPacks * kWarp * N) {
    Pack<T, N> updates[kNormPacks] = {};
    Pack<T, N> residuals[kNormPacks] = {};
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      const int col = first + p * kWarp * N;
      if (col >= cols) continue;
      updates[p] = load_pack<N>(element<T>(args.update, row, col));
      if (args.residual.data == nullptr) continue;
      residuals[p] = load_pack<N>(element<T>(args.residual, row, col));
    }
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      const int col = first + p * kWarp * N;
      if (col >= cols) continue;
      Floats<N> values = unpack(updates[p]);
      if (args.dropout.active()) drop(values, args.dropout, key, col);
      values += unpack(residuals[p]);
      const Pack<T, N> rounded = to_pack<T>(values);
      store_pack(element<T>(args.sum, row, col), rounded);
      moments.add(unpack(rounded));
    }
  }
  return moments;
}

template <class T, int N>
__global__ void __launch_bounds__(kRowsPerBlock* kWarp) add_norm_kernel(AddNormArgs args) {
  const std::int64_t row = thread_number() / kWarp;
  if (row >= args.sum.rows) return;
  const auto cols = static_cast<int>(args.sum.cols);

  const Moments own = add_row<T, N>(args, row);
  const float total = args.bias.data != nullptr ? across_lanes(own.count * own.mean, Plus{}) : 0;
  const float mean = total / static_cast<float>(cols);
  const float gap = own.mean - mean;
  const float squares = across_lanes(own.squares + own.count * gap * gap, Plus{});
  const float inverse_deviation = 1 / sqrtf(squares / static_cast<float>(cols) + args.epsilon);
  if (lane() < 2) *element<float>(args.stats, row, lane()) = lane() == 0 ? mean : inverse_deviation;

  // Each lane reads back only what it has just written, from the cache.
  for (int col = lane() * N; col < cols; col += kWarp * N) {
    Floats<N> values = load<N>(element<T>(args.sum, row, col));
    const Floats<N> gain = load<N>(element<T>(args.gain, 0, col));
    const Floats<N> bias = load_optional<N, T>(args.bias, 0, col);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      values.at[i] = (values.at[i] - mean) * inverse_deviation * gain.at[i] + bias.at[i];
    }
    store(element<T>(args.out, row, col), values);
  }
}

// ---- Backward: a thread keeps one pack of columns through many rows, and so can sum the gain's
// and the bias's gradients in registers. Rows wider than a block are cut into slabs along y.

constexpr int kWidestBlock = 512;
constexpr int kRowsAtOnce = 4;

struct NormBackwardParams {
  AddNormBackwardArgs args;
  /// fp32, a row for each block along x: the gain's gradient, then the bias's.
  Matrix partials;
};

/// One pack of one row.
template <class T, int N>
struct NormInputs {
  Pack<T, N> d_out;
  Pack<T, N> sum;
  float mean;
  float inverse_deviation;

  __device__ __forceinline__ static NormInputs at(const AddNormBackwardArgs& args, std::int64_t row,
                                                  int col) {
    return {load_pack<N>(element<T>(args.d_out, row, col)),
            load_pack<N>(element<T>(args.sum, row, col)), *element<float>(args.stats, row, 0),
            *element<float>(args.stats, row, 1)};
  }

  [[nodiscard]] __device__ __forceinline__ Floats<N> normalized() const {
    Floats<N> values = unpack(sum);
    TROUPE_UNROLL
    for (float& value : values.at) value = (value - mean) * inverse_deviation;
    return values;
  }

  /// This pack's part of the row's sums of g and of g * normalized, where g = d_out * gain.
  [[nodiscard]] __device__ __forceinline__ Floats<2> row_sums(const Floats<N>& gain) const {
    const Floats<N> x = normalized();
    const Floats<N> d = unpack(d_out);
    Floats<2> sums{};
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      sums.at[0] += d.at[i] * gain.at[i];
      sums.at[1] += d.at[i] * gain.at[i] * x.at[i];
    }
    return sums;
  }
};

/// This thread's part of a row's sums from the slabs that other blocks own.
template <class T, int N>
__device__ __forceinline__ Floats<2> sums_of_other_slabs(const AddNormBackwardArgs& args,
                                                         std::int64_t row) {
  Floats<2> sums{};
  TROUPE_NO_UNROLL
  for (unsigned slab = 0; slab < gridDim.y; ++slab) {
    const auto col = static_cast<int>((slab * blockDim.x + threadIdx.x) * N);
    if (slab == blockIdx.y || col >= args.sum.cols) continue;
    sums += NormInputs<T, N>::at(args, row, col).row_sums(load<N>(element<T>(args.gain, 0, col)));
  }
  return sums;
}

/// Two sets, used in turn, so that one barrier a round is enough.
using RowSumsByWarp = Floats<2>[2][kRowsAtOnce][kWidestBlock / kWarp];

template <class T, int N>
__global__ void __launch_bounds__(kWidestBlock, 1)
    add_norm_backward_kernel(NormBackwardParams params) {
  const AddNormBackwardArgs& args = params.args;
  const std::int64_t rows = args.sum.rows;
  const auto cols = static_cast<int>(args.sum.cols);
  const auto own_col = static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) * N);
  // Threads and rows past the end read valid ones, and their results are dropped.
  const bool has_col = own_col < cols;
  const int col = has_col ? own_col : 0;
  const Floats<N> gain = load<N>(element<T>(args.gain, 0, col));
  const float per_col = 1.0F / static_cast<float>(cols);
  Floats<N> d_gain{};
  Floats<N> d_bias{};

  int turn = 0;
  for (auto first = std::int64_t{blockIdx.x} * kRowsAtOnce; first < rows;
       first += gridDim.x * kRowsAtOnce, turn ^= 1) {
    NormInputs<T, N> inputs[kRowsAtOnce];
    Pack<T, N> d_sums[kRowsAtOnce] = {};
    TROUPE_UNROLL
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const std::int64_t row = smaller(first + r, rows - 1);
      inputs[r] = NormInputs<T, N>::at(args, row, col);
      if (args.d_sum.data != nullptr) d_sums[r] = load_pack<N>(element<T>(args.d_sum, row, col));
    }

    auto& by_warp = shared_as<RowSumsByWarp>()[turn];
    TROUPE_UNROLL
    for (int r = 0; r < kRowsAtOnce; ++r) {
      Floats<2> sums = has_col ? inputs[r].row_sums(gain) : Floats<2>{};
      if (gridDim.y > 1) sums += sums_of_other_slabs<T, N>(args, smaller(first + r, rows - 1));
      sums = {{across_lanes(sums.at[0], Plus{}), across_lanes(sums.at[1], Plus{})}};
      if (lane() == 0) by_warp[r][warp()] = sums;
    }
    __syncthreads();

    TROUPE_UNROLL
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const std::int64_t row = first + r;
      if (!has_col || row >= rows) continue;
      Floats<2> sums{};
      TROUPE_NO_UNROLL
      for (int other = 0; other < warp_count(); ++other) sums += by_warp[r][other];
      if (args.d_bias.values.data == nullptr) sums.at[0] = 0;
      const Floats<N> x = inputs[r].normalized();
      const Floats<N> d_out = unpack(inputs[r].d_out);
      Floats<N> d_in = unpack(d_sums[r]);
      TROUPE_UNROLL
      for (int i = 0; i < N; ++i) {
        const float shared_part = (sums.at[0] + x.at[i] * sums.at[1]) * per_col;
        d_in.at[i] += (d_out.at[i] * gain.at[i] - shared_part) * inputs[r].inverse_deviation;
        d_gain.at[i] += d_out.at[i] * x.at[i];
      }
      d_bias += d_out;
      store(element<T>(args.d_residual, row, col), d_in);
      if (!args.dropout.active()) continue;
      drop(d_in, args.dropout, args.dropout.row_key(row), col);
      store(element<T>(args.d_update, row, col), d_in);
    }
  }

  if (!has_col) return;
  store(element<float>(params.partials, blockIdx.x, col), d_gain);
  store(element<float>(params.partials, blockIdx.x, cols + col), d_bias);
}

}  // namespace

void add_norm(const Queue& queue, const AddNormArgs& args) {
  const Grid grid{.blocks = ceil_div(args.sum.rows, kRowsPerBlock),
                  .threads = kRowsPerBlock * kWarp};
  with_access(
      {args.sum, args.out, args.update, args.residual, args.gain, args.bias},
      [&]<class T, int N>(Access<T, N>) { launch(queue, add_norm_kernel<T, N>, grid, args); });
}

void add_norm_backward(const Queue& queue, const AddNormBackwardArgs& args) {
  const std::int64_t cols = args.sum.cols;
  const auto run = [&]<class T, int N>(Access<T, N>) {
    Grid grid{.shared_bytes = sizeof(RowSumsByWarp), .layers = ceil_div(cols / N, kWidestBlock)};
    grid.threads = round_up(ceil_div(cols / N, grid.layers), kWarp);
    // No more blocks than can run together: each one costs a row of partial sums.
    const std::int64_t resident = queue.multiprocessors * (kWidestBlock / grid.threads);
    grid.blocks = std::min(ceil_div(args.sum.rows, kRowsAtOnce), ceil_div(resident, grid.layers));

    const Matrix partials = scratch_matrix(queue, grid.blocks, 2 * cols);
    launch(queue, add_norm_backward_kernel<T, N>, grid, {args, partials});
    sum_few_rows(queue, partials.slice_cols(0, cols), args.d_gain);
    if (args.d_bias.values) sum_few_rows(queue, partials.slice_cols(cols, cols), args.d_bias);
  };
  with_access({args.sum, args.d_out, args.d_sum, args.gain, args.d_residual, args.d_update}, run);
}

}  // namespace troupe::compute::cuda
