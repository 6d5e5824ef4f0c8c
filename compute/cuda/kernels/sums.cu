// Each block leaves a partial sum, and a second launch adds those up. Atomics would be shorter, but
// their order changes from run to run.
#include <algorithm>

#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

/// A block is this many packs wide, a cache line, and takes the rows in turns.
constexpr int kColumnLanes = 8;
constexpr int kRowLanes = kBlock / kColumnLanes;
constexpr int kSumPacks = 4;
constexpr int kBlocksPerMultiprocessor = 8;

struct SumRowsParams {
  Matrix in;
  /// One row for each run of `rows_per_sum` rows.
  GradientSum out;
  std::int64_t rows_per_sum;
};

template <class T, int N>
__global__ void __launch_bounds__(kBlock) sum_rows_kernel(SumRowsParams params) {
  constexpr int kColumns = kColumnLanes * N;
  const Matrix& in = params.in;
  const std::int64_t first_col = std::int64_t{blockIdx.x} * kColumns;
  const std::int64_t col = first_col + threadIdx.x % kColumnLanes * N;
  const std::int64_t begin = blockIdx.y * params.rows_per_sum;
  const std::int64_t end = col < in.cols ? smaller(begin + params.rows_per_sum, in.rows) : 0;

  Floats<N> sums{};
  for (auto row = begin + threadIdx.x / kColumnLanes; row < end; row += kSumPacks * kRowLanes) {
    Pack<T, N> packs[kSumPacks] = {};
    TROUPE_UNROLL
    for (int p = 0; p < kSumPacks; ++p) {
      const std::int64_t at = row + p * kRowLanes;
      if (at < end) packs[p] = load_pack<N>(element<T>(in, at, col));
    }
    TROUPE_UNROLL
    for (const Pack<T, N>& pack : packs) sums += unpack(pack);
  }

  auto& by_row_lane = shared_as<float[kRowLanes][kColumns]>();
  store(&by_row_lane[threadIdx.x / kColumnLanes][col - first_col], sums);
  __syncthreads();
  if (threadIdx.x >= kColumns || first_col + threadIdx.x >= in.cols) return;
  float total = 0;
  for (const auto& partial : by_row_lane) total += partial[threadIdx.x];
  auto* out = element<float>(params.out.values, blockIdx.y, first_col + threadIdx.x);
  *out = params.out.accumulate ? *out + total : total;
}

void sum_runs_of_rows(const Queue& queue, const SumRowsParams& params) {
  with_access({params.in}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, sum_rows_kernel<T, N>,
           {.blocks = ceil_div(params.in.cols, kColumnLanes * N),
            .shared_bytes = kBlock * N * sizeof(float),
            .layers = ceil_div(params.in.rows, params.rows_per_sum)},
           params);
  });
}

struct SumParams {
  SumArgs args;
  /// One for each block.
  double* partials;
};

template <int N>
__global__ void __launch_bounds__(kBlock) partial_sums_kernel(SumParams params) {
  const SumArgs& args = params.args;
  const std::int64_t stride = std::int64_t{gridDim.x} * kBlock * N;
  double total = 0;
  for (std::int64_t at = thread_number() * N; at < args.count; at += kSumPacks * stride) {
    Floats<N> packs[kSumPacks] = {};
    TROUPE_UNROLL
    for (int p = 0; p < kSumPacks; ++p) {
      if (at + p * stride < args.count) packs[p] = load<N>(args.values + at + p * stride);
    }
    TROUPE_UNROLL
    for (const Floats<N>& pack : packs) {
      TROUPE_UNROLL
      for (const double value : pack.at) total += args.squares ? value * value : value;
    }
  }
  total = across_block(total, Plus{}, &shared_as<double>());
  if (threadIdx.x == 0) params.partials[blockIdx.x] = total;
}

struct TotalParams {
  const double* partials;
  std::int64_t count;
  double* total;
};

__global__ void __launch_bounds__(kBlock) total_kernel(TotalParams params) {
  double total = 0;
  for (std::int64_t at = threadIdx.x; at < params.count; at += kBlock) total += params.partials[at];
  total = across_block(total, Plus{}, &shared_as<double>());
  if (threadIdx.x == 0) *params.total += total;
}

}  // namespace

void sum_few_rows(const Queue& queue, const Matrix& in, const GradientSum& out) {
  sum_runs_of_rows(queue, {in, out, in.rows});
}

void sum_rows(const Queue& queue, const Matrix& in, const GradientSum& out) {
  const auto row_bytes = in.cols * static_cast<std::int64_t>(size_of(in.dtype));
  const std::int64_t runs = ceil_div(queue.multiprocessors * kBlocksPerMultiprocessor,
                                     ceil_div(row_bytes, kColumnLanes * kPackBytes));
  const std::int64_t rows_per_sum = round_up(ceil_div(in.rows, runs), kSumPacks * kRowLanes);
  if (rows_per_sum >= in.rows) return sum_few_rows(queue, in, out);

  const Matrix partials = scratch_matrix(queue, ceil_div(in.rows, rows_per_sum), in.cols);
  sum_runs_of_rows(queue, {in, {partials, false}, rows_per_sum});
  sum_few_rows(queue, partials, out);
}

void sum(const Queue& queue, const SumArgs& args) {
  constexpr std::size_t kShared = kBlock / kWarp * sizeof(double);
  const auto run = [&]<int N>(Access<float, N>, std::int64_t first, std::int64_t count) {
    const std::int64_t blocks = std::min<std::int64_t>(
        ceil_div(count, kBlock * kSumPacks * N), queue.multiprocessors * kBlocksPerMultiprocessor);
    auto* partials = static_cast<double*>(queue.scratch(blocks * sizeof(double)));
    launch(queue, partial_sums_kernel<N>, {.blocks = blocks, .shared_bytes = kShared},
           {{args.values + first, count, args.squares, nullptr}, partials});
    launch(queue, total_kernel, {.shared_bytes = kShared}, {partials, blocks, args.total});
  };
  in_packs_then_singly<float>(args.count, {args.values}, run);
}

}  // namespace troupe::compute::cuda
