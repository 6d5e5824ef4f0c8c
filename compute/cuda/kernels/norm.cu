#include "compute/cuda/kernels/sweep.cuh"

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

/// A lane's packs of one stretch of a row.
template <class T, int N>
using Stretch = Pack<T, N>[kNormPacks];

/// Writes this lane's part of a row of `sum`, and leaves the last stretch of it in `sums`.
template <class T, int N>
__device__ __forceinline__ Moments add_row(const AddNormArgs& args, std::int64_t row,
                                           Stretch<T, N>& sums) {
  const RandomKey key = args.dropout.active() ? args.dropout.row_key(row) : RandomKey{};
  const auto cols = static_cast<int>(args.sum.cols);
  Moments moments;
  for (int first = lane() * N; first < cols; first += kNormPacks * kWarp * N) {
    Stretch<T, N> residuals = {};
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      const int col = first + p * kWarp * N;
      if (col >= cols) continue;
      sums[p] = load_pack<N>(element<T>(args.update, row, col));
      if (args.residual.data == nullptr) continue;
      residuals[p] = load_pack<N>(element<T>(args.residual, row, col));
    }
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      const int col = first + p * kWarp * N;
      if (col >= cols) continue;
      Floats<N> values = unpack(sums[p]);
      if (args.dropout.active()) drop(values, args.dropout, key, col);
      values += unpack(residuals[p]);
      sums[p] = store(element<T>(args.sum, row, col), values);
      moments.add(unpack(sums[p]));
    }
  }
  return moments;
}

struct RowStats {
  float mean;
  float inverse_deviation;

  __device__ __forceinline__ static RowStats at(const Matrix& stats, std::int64_t row) {
    return {*element<float>(stats, row, 0), *element<float>(stats, row, 1)};
  }

  template <class T, int N>
  [[nodiscard]] __device__ __forceinline__ Floats<N> normalize(const Pack<T, N>& sum) const {
    Floats<N> values = unpack(sum);
    TROUPE_UNROLL
    for (float& value : values.at) value = (value - mean) * inverse_deviation;
    return values;
  }
};

/// A warp writes a row of `sum` and of `stats`.
template <class T, int N>
__device__ __forceinline__ RowStats add_and_measure(const AddNormArgs& args, std::int64_t row,
                                                    Stretch<T, N>& sums) {
  const auto cols = static_cast<float>(args.sum.cols);
  const Moments own = add_row<T, N>(args, row, sums);
  const float total = args.bias.data != nullptr ? across_lanes(own.count * own.mean, Plus{}) : 0;
  const float mean = total / cols;
  const float gap = own.mean - mean;
  const float squares = across_lanes(own.squares + own.count * gap * gap, Plus{});
  const float inverse_deviation = 1 / sqrtf(squares / cols + args.epsilon);
  if (lane() < 2) *element<float>(args.stats, row, lane()) = lane() == 0 ? mean : inverse_deviation;
  return {mean, inverse_deviation};
}

/// Writes a pack of `out`.
template <class T, int N>
__device__ __forceinline__ Pack<T, N> apply_norm(const AddNormArgs& args, const Pack<T, N>& sum,
                                                 RowStats stats, std::int64_t row, int col) {
  Floats<N> values = stats.normalize(sum);
  values *= load<N>(element<T>(args.gain, 0, col));
  values += load_optional<N, T>(args.bias, 0, col);
  return store(element<T>(args.out, row, col), values);
}

template <class T, int N>
__global__ void __launch_bounds__(kRowsPerBlock* kWarp) add_norm_kernel(AddNormArgs args) {
  const std::int64_t row = block_from_last() * kRowsPerBlock + warp();
  if (row >= args.sum.rows) return;
  Stretch<T, N> sums = {};
  const RowStats stats = add_and_measure<T, N>(args, row, sums);
  // The last stretch is still in registers. Of the others, a lane reads back what it has written.
  constexpr int kStretch = kNormPacks * kWarp * N;
  const auto cols = static_cast<int>(args.sum.cols);
  const int last = (cols - 1) / kStretch * kStretch + lane() * N;
  for (int first = last; first >= 0; first -= kStretch) {
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      if (first < last) sums[p] = load_pack<N>(element<T>(args.sum, row, first + p * kWarp * N));
    }
    TROUPE_UNROLL
    for (int p = 0; p < kNormPacks; ++p) {
      const int col = first + p * kWarp * N;
      if (col < cols) apply_norm(args, sums[p], stats, row, col);
    }
  }
}

/// With byproducts, the warps add a row each and then share out the columns.
template <int N>
struct Normalize : SweepWork<AddNormArgs, Bfloat16, N> {
  struct Inputs {
    Pack<Bfloat16, N> sum;
    RowStats stats;
  };

  static std::int64_t threads_for(std::int64_t /*packs*/) { return kBandRows * kWarp; }

  __device__ __forceinline__ static void start_band(const AddNormArgs& args, std::int64_t first) {
    Stretch<Bfloat16, N> sums = {};
    if (first + warp() < args.sum.rows) add_and_measure<Bfloat16, N>(args, first + warp(), sums);
    __syncthreads();
  }

  __device__ __forceinline__ static Inputs load_inputs(const AddNormArgs& args, std::int64_t row,
                                                       int col) {
    return {load_pack<N>(element<Bfloat16>(args.sum, row, col)), RowStats::at(args.stats, row)};
  }

  template <class Take>
  __device__ __forceinline__ static void make(const AddNormArgs& args, const Inputs& inputs,
                                              std::int64_t row, int col, Take take) {
    take(col, apply_norm(args, inputs.sum, inputs.stats, row, col));
  }
};

// ---- Backward: a thread keeps one pack of columns through many rows, and so can sum the gain's
// and the bias's gradients in registers. Rows wider than a block are cut into slabs along y.

constexpr int kWidestBlock = 512;

struct NormBackwardParams {
  AddNormBackwardArgs args;
  /// fp32, a row for each block along x. An RMS norm has none for the bias.
  Matrix partial_d_gain;
  Matrix partial_d_bias;
  TallyParams tally;
};

/// One pack of one row.
template <class T, int N>
struct NormInputs {
  Pack<T, N> d_out;
  Pack<T, N> sum;
  RowStats stats;

  __device__ __forceinline__ static NormInputs at(const AddNormBackwardArgs& args, std::int64_t row,
                                                  int col) {
    return {load_pack<N>(element<T>(args.d_out, row, col)),
            load_pack<N>(element<T>(args.sum, row, col)), RowStats::at(args.stats, row)};
  }

  /// This pack's part of the row's sums of g and of g * normalized, where g = d_out * gain.
  [[nodiscard]] __device__ __forceinline__ Floats<2> row_sums(const Floats<N>& gain) const {
    const Floats<N> x = stats.normalize(sum);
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
using RowSumsByWarp = Floats<2>[2][kBandRows][kWidestBlock / kWarp];

template <class T, int N>
__global__ void __launch_bounds__(kWidestBlock, 1)
    add_norm_backward_kernel(const __grid_constant__ NormBackwardParams params) {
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
  Tally<T, N, kBandRows> tally(params.tally, &shared_as<RowSumsByWarp>() + 1);
  if (has_col) tally.start_columns(col);

  int turn = 0;
  for (auto first = last_band_first<kBandRows>(rows); first >= 0;
       first -= gridDim.x * kBandRows, turn ^= 1) {
    NormInputs<T, N> inputs[kBandRows];
    Pack<T, N> d_sums[kBandRows] = {};
    TROUPE_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      const std::int64_t row = smaller(first + r, rows - 1);
      inputs[r] = NormInputs<T, N>::at(args, row, col);
      if (args.d_sum.data != nullptr) d_sums[r] = load_pack<N>(element<T>(args.d_sum, row, col));
    }

    auto& by_warp = shared_as<RowSumsByWarp>()[turn];
    TROUPE_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      Floats<2> sums = has_col ? inputs[r].row_sums(gain) : Floats<2>{};
      if (gridDim.y > 1) sums += sums_of_other_slabs<T, N>(args, smaller(first + r, rows - 1));
      sums = {{across_lanes(sums.at[0], Plus{}), across_lanes(sums.at[1], Plus{})}};
      if (lane() == 0) by_warp[r][warp()] = sums;
    }
    __syncthreads();

    TROUPE_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      const std::int64_t row = first + r;
      if (!has_col || row >= rows) continue;
      Floats<2> sums{};
      TROUPE_NO_UNROLL
      for (int other = 0; other < warp_count(); ++other) sums += by_warp[r][other];
      if (args.d_bias.values.data == nullptr) sums.at[0] = 0;
      const Floats<N> x = inputs[r].stats.normalize(inputs[r].sum);
      const Floats<N> d_out = unpack(inputs[r].d_out);
      Floats<N> d_in = unpack(d_sums[r]);
      TROUPE_UNROLL
      for (int i = 0; i < N; ++i) {
        const float shared_part = (sums.at[0] + x.at[i] * sums.at[1]) * per_col;
        d_in.at[i] += (d_out.at[i] * gain.at[i] - shared_part) * inputs[r].stats.inverse_deviation;
        d_gain.at[i] += d_out.at[i] * x.at[i];
      }
      d_bias += d_out;
      Pack<T, N> d_update = store(element<T>(args.d_residual, row, col), d_in);
      if (args.dropout.active()) {
        drop(d_in, args.dropout, args.dropout.row_key(row), col);
        d_update = store(element<T>(args.d_update, row, col), d_in);
      }
      tally.add(r, col, d_update);
    }
    tally.finish_band(first);
  }

  if (!has_col) return;
  tally.finish_columns(col);
  store(element<float>(params.partial_d_gain, blockIdx.x, col), d_gain);
  if (params.partial_d_bias.data == nullptr) return;
  store(element<float>(params.partial_d_bias, blockIdx.x, col), d_bias);
}

}  // namespace

void add_norm(const Queue& queue, const AddNormArgs& args) {
  const auto run = [&]<class T, int N>(Access<T, N>) {
    if constexpr (std::is_same_v<T, Bfloat16>) {
      if (args.byproducts) return sweep<Normalize<N>>(queue, args, args.out, args.byproducts);
    }
    launch(queue, add_norm_kernel<T, N>,
           {.blocks = ceil_div(args.sum.rows, kRowsPerBlock), .threads = kRowsPerBlock * kWarp},
           args);
  };
  with_access({args.sum, args.out, args.update, args.residual, args.gain, args.bias}, run);
}

void add_norm_backward(const Queue& queue, const AddNormBackwardArgs& args) {
  const auto run = [&]<class T, int N>(Access<T, N>) {
    const std::int64_t packs = args.sum.cols / N;
    const std::int64_t slabs = ceil_div(packs, kWidestBlock);
    TallyPlan plan(queue, args.d_update ? args.d_update : args.d_residual, args.byproducts,
                   slabs == 1);
    Grid grid{.threads = round_up(ceil_div(packs, slabs), kWarp),
              .shared_bytes = sizeof(RowSumsByWarp) + plan.shared_bytes(),
              .layers = slabs};
    // No more blocks than can run together: each one costs a row of partial sums.
    grid.blocks = blocks_for_bands(ceil_div(args.sum.rows, kBandRows),
                                   ceil_div(resident_blocks(queue, grid, kWidestBlock), slabs));
    const TallyParams tally = plan.prepare(grid.blocks, {args.d_gain, args.d_bias});
    launch(queue, add_norm_backward_kernel<T, N>, grid,
           {args, plan.partials_of(args.d_gain.values.data),
            plan.partials_of(args.d_bias.values.data), tally});
    plan.finish();
  };
  with_access({args.sum, args.d_out, args.d_sum, args.gain, args.d_residual, args.d_update}, run);
}

}  // namespace troupe::compute::cuda
