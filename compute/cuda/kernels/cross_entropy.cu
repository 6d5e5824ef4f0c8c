// A block for each row. The row is kept in shared memory between the pass that sums it and the pass
// that writes its gradient, so that it is read from device memory once.
#include <algorithm>
#include <cfloat>

#include "compute/cuda/kernels/launch.cuh"
#include "compute/cuda/kernels/packs.cuh"

namespace troupe::compute::cuda {
namespace {

constexpr int kLossThreads = 512;
constexpr int kLossPacks = 4;

/// The kept row follows it.
struct alignas(kPackBytes) LossShared {
  float largest[kLossThreads / kWarp];
  float sums[kLossThreads / kWarp];
  float gaps[kLossThreads / kWarp];
  int better[kLossThreads / kWarp];
};

struct LossParams {
  CrossEntropyArgs args;
  SoftTarget wanted;
  bool keep_row;
};

/// Padding, whatever it holds, becomes a logit that is never chosen.
template <class T, int N>
__device__ __forceinline__ Floats<N> real_logits(const Pack<T, N>& pack, int col, int classes) {
  Floats<N> values = unpack(pack);
  if (col + N <= classes) return values;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] = col + i < classes ? values.at[i] : -INFINITY;
  return values;
}

/// The sum of exp(logit - largest) over the logits so far.
struct Softmax {
  float largest = -FLT_MAX;
  float sum = 0;

  __device__ __forceinline__ void raise_largest(float to) {
    sum *= exp_of(largest - to);
    largest = to;
  }

  template <int N>
  __device__ __forceinline__ void add(const Floats<N>& logits) {
    float peak = largest;
    TROUPE_UNROLL
    for (const float logit : logits.at) peak = fmaxf(peak, logit);
    raise_largest(peak);
    TROUPE_UNROLL
    for (const float logit : logits.at) sum += exp_of(logit - largest);
  }
};

/// How the logits so far compare with the target's.
struct Rivals {
  /// The sum of logit - target's logit.
  float gaps = 0;
  int better = 0;

  template <int N>
  __device__ __forceinline__ void add(const Floats<N>& logits, int col, int classes, int target,
                                      float target_logit) {
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (col + i >= classes) continue;
      gaps += logits.at[i] - target_logit;
      if (col + i < target ? logits.at[i] >= target_logit : logits.at[i] > target_logit) ++better;
    }
  }
};

/// Only label smoothing and the ranks need `WithRivals`.
template <class T, int N, bool WithRivals>
__global__ void __launch_bounds__(kLossThreads, 2) cross_entropy_kernel(LossParams params) {
  const CrossEntropyArgs& args = params.args;
  auto& shared = shared_as<LossShared>();
  T* kept = reinterpret_cast<T*>(&shared + 1);
  const std::int64_t token = block_from_last();
  T* row = element<T>(args.logits, token, 0);
  const auto cols = static_cast<int>(args.logits.cols);
  const auto classes = static_cast<int>(args.classes);
  const auto own_col = static_cast<int>(threadIdx.x * N);
  const auto stride = static_cast<int>(blockDim.x * N);
  const int target = args.targets[token];
  const float weight = args.weights[token];
  // The barriers below come between this read and the gradient's overwriting it.
  const float target_logit = WithRivals || threadIdx.x == 0 ? load_one(row + target) : 0;

  Softmax softmax;
  Rivals rivals;
  for (int first = own_col; first < cols; first += kLossPacks * stride) {
    Pack<T, N> packs[kLossPacks] = {};
    TROUPE_UNROLL
    for (int p = 0; p < kLossPacks; ++p) {
      if (first + p * stride < cols) packs[p] = load_pack<N>(row + first + p * stride);
    }
    TROUPE_UNROLL
    for (int p = 0; p < kLossPacks; ++p) {
      const int col = first + p * stride;
      if (col >= cols) continue;
      if (params.keep_row) store_pack(kept + col, packs[p]);
      softmax.add(real_logits(packs[p], col, classes));
      if constexpr (WithRivals) rivals.add(unpack(packs[p]), col, classes, target, target_logit);
    }
  }
  softmax.raise_largest(across_block(softmax.largest, Largest{}, shared.largest));
  const float sum = across_block(softmax.sum, Plus{}, shared.sums);
  if constexpr (WithRivals) {
    rivals = {across_block(rivals.gaps, Plus{}, shared.gaps),
              across_block(rivals.better, Plus{}, shared.better)};
  }
  const SoftTarget wanted = WithRivals ? params.wanted : SoftTarget(0, classes);
  if (threadIdx.x == 0) {
    args.losses[token] =
        weight * wanted.loss(softmax.largest - target_logit + logf(sum), 0, rivals.gaps);
    if (args.ranks != nullptr) args.ranks[token] = rivals.better;
  }
  if (!args.want_gradient) return;

  const T* source = params.keep_row ? kept : row;
  const float scale = weight / sum;
  for (int col = own_col; col < cols; col += stride) {
    Floats<N> values = real_logits(load_pack<N>(source + col), col, classes);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      const float share = exp_of(values.at[i] - softmax.largest) * scale;
      const float other = WithRivals && col + i < classes ? share - weight * wanted.off : share;
      values.at[i] = col + i == target ? share - weight * wanted.on : other;
    }
    store(row + col, values);
  }
}

}  // namespace

void cross_entropy(const Queue& queue, const CrossEntropyArgs& args) {
  with_access({args.logits}, [&]<class T, int N>(Access<T, N>) {
    // Only if two blocks still fit on a multiprocessor, so that one loads while the other stores.
    // The driver takes 1 KiB for each.
    const std::size_t with_row = sizeof(LossShared) + args.logits.cols * sizeof(T);
    const bool keep_row = args.want_gradient && 2 * with_row + 1024 <= queue.shared_bytes;
    const std::int64_t threads = round_up(ceil_div(args.logits.cols, N * kLossPacks), kWarp);
    const bool with_rivals = args.smoothing > 0 || args.ranks != nullptr;
    launch(queue,
           with_rivals ? cross_entropy_kernel<T, N, true> : cross_entropy_kernel<T, N, false>,
           {.blocks = args.logits.rows,
            .threads = std::min<std::int64_t>(threads, kLossThreads),
            .shared_bytes = keep_row ? with_row : sizeof(LossShared)},
           {args, SoftTarget(args.smoothing, args.classes), keep_row});
  });
}

}  // namespace troupe::compute::cuda
