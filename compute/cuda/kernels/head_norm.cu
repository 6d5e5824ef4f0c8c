// Half a warp takes each head, which covers 128 bf16 values with one load a lane. The second pass
// over a head finds it in the cache.
#include <algorithm>

#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

constexpr int kHeadLanes = 16;

/// The heads of all rows are numbered in order.
struct Head {
  std::int64_t row;
  std::int64_t first_col;
  /// 0 past the last head, where lanes only take part in the shuffles.
  int size;

  __device__ __forceinline__ static Head at(const Matrix& in, std::int64_t size,
                                            std::int64_t number) {
    const std::int64_t row = number * size / in.cols;
    return {row, number * size % in.cols, row < in.rows ? static_cast<int>(size) : 0};
  }

  template <class T>
  [[nodiscard]] __device__ __forceinline__ T* in(const Matrix& matrix, int col) const {
    return element<T>(matrix, row, first_col + col);
  }
};

__device__ __forceinline__ float mean_over_head(float sum, const Matrix& gain) {
  return across_lanes<kHeadLanes>(sum, Plus{}) / static_cast<float>(gain.cols);
}

template <class T, int N>
__global__ void __launch_bounds__(kBlock) head_norm_kernel(HeadNormArgs args) {
  const Head head = Head::at(args.in, args.gain.cols, thread_number() / kHeadLanes);
  const int own_col = lane() % kHeadLanes * N;
  float squares = 0;
  for (int col = own_col; col < head.size; col += kHeadLanes * N) {
    const Floats<N> values = load<N>(head.in<T>(args.in, col));
    TROUPE_UNROLL
    for (const float value : values.at) squares += value * value;
  }
  const float inverse = 1 / sqrtf(mean_over_head(squares, args.gain) + args.epsilon);
  for (int col = own_col; col < head.size; col += kHeadLanes * N) {
    Floats<N> values = load<N>(head.in<T>(args.in, col));
    const Floats<N> gain = load<N>(element<T>(args.gain, 0, col));
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) values.at[i] *= inverse * gain.at[i];
    store(head.in<T>(args.out, col), values);
  }
}

struct HeadNormBackwardParams {
  HeadNormBackwardArgs args;
  std::int64_t heads;
  /// fp32: the gain's gradient, a row for each block.
  Matrix partials;
};

/// Writes one head's gradient, and adds to this lane's columns of `d_gain`.
template <class T, int N>
__device__ __forceinline__ void head_backward(const HeadNormBackwardArgs& args, const Head& head,
                                              float* d_gain) {
  const int own_col = lane() % kHeadLanes * N;
  float squares = 0;
  float products = 0;
  for (int col = own_col; col < head.size; col += kHeadLanes * N) {
    const Floats<N> x = load<N>(head.in<T>(args.in, col));
    const Floats<N> d_out = load<N>(head.in<T>(args.d_out, col));
    const Floats<N> gain = load<N>(element<T>(args.gain, 0, col));
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      squares += x.at[i] * x.at[i];
      products += x.at[i] * d_out.at[i] * gain.at[i];
    }
  }
  const float inverse = 1 / sqrtf(mean_over_head(squares, args.gain) + args.epsilon);
  const float along = mean_over_head(products, args.gain) * inverse;
  for (int col = own_col; col < head.size; col += kHeadLanes * N) {
    const Floats<N> x = load<N>(head.in<T>(args.in, col));
    const Floats<N> gain = load<N>(element<T>(args.gain, 0, col));
    Floats<N> gradient = load<N>(head.in<T>(args.d_out, col));
    Floats<N> sums = load<N>(d_gain + col);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      const float unit = x.at[i] * inverse;
      sums.at[i] += gradient.at[i] * unit;
      gradient.at[i] = (gradient.at[i] * gain.at[i] - unit * along) * inverse;
    }
    store(d_gain + col, sums);
    store(head.in<T>(args.d_in, col), gradient);
  }
}

/// Each half warp goes through many heads, and sums the gain's gradient in a shared row of its own.
template <class T, int N>
__global__ void __launch_bounds__(kBlock) head_norm_backward_kernel(HeadNormBackwardParams params) {
  const auto size = static_cast<int>(params.args.gain.cols);
  const auto at_once = static_cast<int>(blockDim.x / kHeadLanes);
  const auto own = static_cast<int>(threadIdx.x / kHeadLanes);
  float* sums = &shared_as<float>();
  for (int col = lane() % kHeadLanes * N; col < size; col += kHeadLanes * N) {
    store(sums + own * size + col, Floats<N>{});
  }
  for (auto first = std::int64_t{blockIdx.x} * at_once; first < params.heads;
       first += gridDim.x * at_once) {
    head_backward<T, N>(params.args, Head::at(params.args.in, size, first + own),
                        sums + own * size);
  }
  __syncthreads();
  for (auto col = static_cast<int>(threadIdx.x); col < size; col += static_cast<int>(blockDim.x)) {
    float total = 0;
    for (int other = 0; other < at_once; ++other) total += sums[other * size + col];
    *element<float>(params.partials, blockIdx.x, col) = total;
  }
}

}  // namespace

void head_norm(const Queue& queue, const HeadNormArgs& args) {
  const Grid grid = thread_per_item(args.in.size() / args.gain.cols * kHeadLanes);
  with_access({args.in, args.gain, args.out}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, head_norm_kernel<T, N>, grid, args);
  });
}

void head_norm_backward(const Queue& queue, const HeadNormBackwardArgs& args) {
  constexpr std::int64_t kSharedFloats = 4096;
  constexpr std::int64_t kResidentBlocks = 4;
  const std::int64_t size = args.gain.cols;
  const std::int64_t heads = args.in.size() / size;
  const std::int64_t warps = std::clamp<std::int64_t>(kSharedFloats / 2 / size, 1, kBlock / kWarp);
  const std::int64_t at_once = warps * kWarp / kHeadLanes;
  const Grid grid{
      .blocks = std::min(ceil_div(heads, at_once), queue.multiprocessors * kResidentBlocks),
      .threads = warps * kWarp,
      .shared_bytes = at_once * size * sizeof(float)};
  const Matrix partials = scratch_matrix(queue, grid.blocks, size);
  with_access({args.in, args.gain, args.d_out, args.d_in}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, head_norm_backward_kernel<T, N>, grid, {args, heads, partials});
  });
  sum_few_rows(queue, partials, args.d_gain);
}

}  // namespace troupe::compute::cuda
