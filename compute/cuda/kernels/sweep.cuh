// The kernel for work that makes a result pack by pack, and takes its byproducts. A `Work` has:
//   Args, Element and kWidth: its operands, and the type and number of elements in their packs;
//   kRows: the rows whose loads are in flight together;
//   kParts: a row of the result is this many equal parts, and each step makes a pack of each;
//   Inputs load_inputs(args, row, col), and make(args, inputs, row, col, take), which stores the
//   packs and calls take(col, pack) with each.
// It may hide the defaults below.
#pragma once

#include "compute/cuda/kernels/tally.cuh"

namespace troupe::compute::cuda {

/// Two such blocks on a multiprocessor leave each thread 80 registers.
constexpr int kSweepThreads = 384;

template <class TheArgs, class T, int N>
struct SweepWork {
  using Args = TheArgs;
  using Element = T;
  static constexpr int kWidth = N;
  static constexpr int kRows = kBandRows;
  static constexpr int kParts = 1;
  static constexpr int kResidentBlocks = 2;

  /// All of the block's threads call it, before anything else is done for a band.
  __device__ __forceinline__ static void start_band(const Args& /*args*/, std::int64_t /*first*/) {}

  /// As few turns over a row as there can be, each nearly full.
  static std::int64_t threads_for(std::int64_t packs) {
    return round_up(ceil_div(packs, ceil_div(packs, kSweepThreads)), kWarp);
  }
};

template <class Work>
struct SweepParams {
  typename Work::Args args;
  TallyParams tally;
};

template <class Work>
__global__ void __launch_bounds__(kSweepThreads, Work::kResidentBlocks)
    sweep_kernel(const __grid_constant__ SweepParams<Work> params) {
  constexpr int kRows = Work::kRows;
  const std::int64_t rows = params.tally.result.rows;
  const int cols = static_cast<int>(params.tally.result.cols) / Work::kParts;
  const auto own_col = static_cast<int>(threadIdx.x * Work::kWidth);
  const auto stride = static_cast<int>(blockDim.x * Work::kWidth);
  Tally<typename Work::Element, Work::kWidth, kRows> tally(params.tally, shared_memory());
  for (int col = own_col; col < cols; col += stride) {
    for (int part = 0; part < Work::kParts; ++part) tally.start_columns(part * cols + col);
  }

  for (auto first = last_band_first<kRows>(rows); first >= 0; first -= gridDim.x * kRows) {
    Work::start_band(params.args, first);
    TROUPE_NO_UNROLL
    for (int col = own_col; col < cols; col += stride) {
      typename Work::Inputs inputs[kRows];
      TROUPE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        inputs[r] = Work::load_inputs(params.args, smaller(first + r, rows - 1), col);
      }
      TROUPE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (first + r >= rows) continue;
        Work::make(params.args, inputs[r], first + r, col,
                   [&](int at, const auto& pack) { tally.add(r, at, pack); });
      }
    }
    tally.finish_band(first);
  }

  for (int col = own_col; col < cols; col += stride) {
    for (int part = 0; part < Work::kParts; ++part) tally.finish_columns(part * cols + col);
  }
}

template <class Work>
void sweep(const Queue& queue, const typename Work::Args& args, const Matrix& result,
           const Byproducts& byproducts) {
  TallyPlan plan(queue, result, byproducts);
  Grid grid{.blocks = ceil_div(result.rows, Work::kRows),
            .threads = Work::threads_for(result.cols / Work::kParts / Work::kWidth),
            .shared_bytes = plan.shared_bytes()};
  if (plan.takes_columns()) {
    const std::int64_t resident =
        resident_blocks(queue, grid, Work::kResidentBlocks * kSweepThreads);
    grid.blocks = blocks_for_bands(grid.blocks, resident);
  }
  launch(queue, sweep_kernel<Work>, grid, {args, plan.prepare(grid.blocks)});
  plan.finish();
}

}  // namespace troupe::compute::cuda
