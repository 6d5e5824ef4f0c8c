// Each block leaves a partial sum, and a second launch adds those up. Atomics would be shorter, but
// their order changes from run to run.
#include <algorithm>

#include "compute/cuda/kernels/cells.cuh"
#include "compute/cuda/kernels/fp8.cuh"

namespace troupe::compute::cuda {
namespace {

/// A block is this many packs wide, a cache line, and takes the rows in turns.
constexpr int kColumnLanes = 8;
constexpr int kMostRowLanes = kBlock / kColumnLanes;
constexpr int kMostFolds = 4;
constexpr int kSumPacks = 4;
constexpr int kBlocksPerMultiprocessor = 8;

struct FoldParams {
  /// Of one shape. Each gives a row for each run of `run_rows` rows.
  Fold folds[kMostFolds];
  std::int64_t run_rows = 0;
  unsigned blocks_per_fold = 0;
};

template <class T, int N>
__global__ void __launch_bounds__(kBlock)
    fold_rows_kernel(const __grid_constant__ FoldParams params) {
  constexpr int kColumns = kColumnLanes * N;
  const Fold& fold = params.folds[blockIdx.x / params.blocks_per_fold];
  const Matrix in = fold.in;
  const bool peaks = fold.peaks;
  const auto row_lanes = static_cast<int>(blockDim.x / kColumnLanes);
  const std::int64_t first_col = std::int64_t{blockIdx.x % params.blocks_per_fold} * kColumns;
  const std::int64_t col = first_col + threadIdx.x % kColumnLanes * N;
  const std::int64_t begin = (gridDim.y - 1 - blockIdx.y) * params.run_rows;
  const std::int64_t end = col < in.cols ? smaller(begin + params.run_rows, in.rows) : 0;

  Floats<N> own{};
  for (auto row = begin + threadIdx.x / kColumnLanes; row < end; row += kSumPacks * row_lanes) {
    Pack<T, N> packs[kSumPacks] = {};
    TROUPE_UNROLL
    for (int p = 0; p < kSumPacks; ++p) {
      const std::int64_t at = row + p * row_lanes;
      if (at < end) packs[p] = load_pack<N>(element<T>(in, at, col));
    }
    TROUPE_UNROLL
    for (const Pack<T, N>& pack : packs) {
      const Floats<N> values = unpack(pack);
      if (!peaks) {
        own += values;
        continue;
      }
      TROUPE_UNROLL
      for (int i = 0; i < N; ++i) own.at[i] = larger_magnitude(own.at[i], values.at[i]);
    }
  }

  auto* by_row_lane = &shared_as<float[kColumns]>();
  store(&by_row_lane[threadIdx.x / kColumnLanes][col - first_col], own);
  __syncthreads();
  if (threadIdx.x >= kColumns || first_col + threadIdx.x >= in.cols) return;
  float total = 0;
  for (int r = 0; r < row_lanes; ++r) {
    const float part = by_row_lane[r][threadIdx.x];
    total = peaks ? larger_magnitude(total, part) : total + part;
  }
  auto* out = element<float>(fold.out.values, blockIdx.y, first_col + threadIdx.x);
  *out = fold.out.accumulate ? *out + total : total;
}

void fold_runs_of_rows(const Queue& queue, std::span<const Fold> folds, std::int64_t run_rows) {
  const Matrix& in = folds.front().in;
  with_access({in}, [&]<class T, int N>(Access<T, N>) {
    FoldParams params;
    params.run_rows = run_rows;
    params.blocks_per_fold = ceil_div(in.cols, kColumnLanes * N);
    std::copy(folds.begin(), folds.end(), params.folds);
    // At the end, each of the block's columns needs a thread.
    const std::int64_t row_lanes =
        std::clamp<std::int64_t>(ceil_div(run_rows, kSumPacks), N, kMostRowLanes);
    const std::int64_t threads = round_up(row_lanes * kColumnLanes, kWarp);
    launch(queue, fold_rows_kernel<T, N>,
           {.blocks = params.blocks_per_fold * std::ssize(folds),
            .threads = threads,
            .shared_bytes = threads * N * sizeof(float),
            .layers = ceil_div(in.rows, run_rows)},
           params);
  });
}

void fold_rows(const Queue& queue, Fold fold) {
  const Matrix& in = fold.in;
  const auto row_bytes = in.cols * static_cast<std::int64_t>(size_of(in.dtype));
  const std::int64_t runs = ceil_div(queue.multiprocessors * kBlocksPerMultiprocessor,
                                     ceil_div(row_bytes, kColumnLanes * kPackBytes));
  const std::int64_t run_rows = round_up(ceil_div(in.rows, runs), kSumPacks * kMostRowLanes);
  if (run_rows < in.rows) {
    const Fold partial{
        in, {scratch_matrix(queue, ceil_div(in.rows, run_rows), in.cols)}, fold.peaks};
    fold_runs_of_rows(queue, {&partial, 1}, run_rows);
    fold.in = partial.out.values;
  }
  fold_few_rows(queue, {&fold, 1});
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

void fold_few_rows(const Queue& queue, std::span<const Fold> folds) {
  fold_runs_of_rows(queue, folds, folds.front().in.rows);
}

void sum_few_rows(const Queue& queue, const Matrix& in, const GradientSum& out) {
  const Fold fold{in, out};
  fold_few_rows(queue, {&fold, 1});
}

void sum_rows(const Queue& queue, const Matrix& in, const GradientSum& out) {
  fold_rows(queue, {in, out});
}

void fold_columns(const Queue& queue, const Matrix& in, const Byproducts& out) {
  for (const bool peaks : {false, true}) {
    const Matrix row =
        Matrix::dense(peaks ? out.column_peaks : out.column_sums, DType::kFloat32, 1, in.cols);
    if (row) fold_rows(queue, {in, {row}, peaks});
  }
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
