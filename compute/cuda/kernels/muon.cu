#include "compute/cuda/kernels/launch.cuh"
#include "compute/cuda/kernels/packs.cuh"
#include "compute/optim/muon_args.h"

namespace troupe::compute::cuda {
namespace {

// In each, a thread takes the `N` elements from `at` on. `T` is the working type.

template <class T, int N>
__device__ __forceinline__ void muon_pack(const MuonDirection& args, std::int64_t at) {
  if (args.plan->skip != 0) return;
  Floats<N> values = load<N>(element<float>(args.gradients, 0, at));
  Floats<N> momentum = load<N>(element<float>(args.momentum, 0, at));
  values *= args.plan->gradient_scale;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    momentum.at[i] = args.blend(momentum.at[i], values.at[i]);
    values.at[i] = args.blend(momentum.at[i], values.at[i]);
  }
  store(element<float>(args.momentum, 0, at), momentum);
  store(element<T>(args.direction, 0, at), values);
}

template <class T, int N>
__device__ __forceinline__ void muon_pack(const MuonNormalization& args, std::int64_t at) {
  Floats<N> values = load<N>(element<float>(args.raw, 0, at));
  values *= *args.inverse_norm * *args.inverse_norm;
  store(element<T>(args.gram, 0, at), values);
}

template <class T, int N>
__device__ __forceinline__ void muon_pack(const MuonFactor& args, std::int64_t at) {
  Floats<N> values = load<N>(element<T>(args.gram, 0, at));
  const Floats<N> squared = load<N>(element<float>(args.gram_squared, 0, at));
  // A pack lies within one row.
  const std::int64_t diagonal = at / args.gram.cols * (args.gram.cols + 1);
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    values.at[i] = MuonFactor::element(at + i == diagonal, values.at[i], squared.at[i]);
  }
  if (args.scale != nullptr) values *= *args.scale;
  store(element<T>(args.factor, 0, at), values);
}

template <class T, int N>
__device__ __forceinline__ void muon_pack(const MuonMove& args, std::int64_t at) {
  if (args.plan->skip != 0) return;
  const float rate = args.plan->learning_rate;
  Floats<N> weights = load<N>(element<float>(args.weights, 0, at));
  const Floats<N> direction = load<N>(element<T>(args.direction, 0, at));
  // x * 0 is 0 for a finite x, and NaN for any other.
  float taint = 0;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    weights.at[i] = args.moved(weights.at[i], direction.at[i], rate);
    taint += weights.at[i] * 0;
  }
  store(element<float>(args.weights, 0, at), weights);
  if (args.rounded.data != nullptr) store(element<Bfloat16>(args.rounded, 0, at), weights);
  if (taint != 0) args.plan->wrote_non_finite = 1;
}

template <class Stage>
struct MuonParams {
  Stage args;
  std::int64_t count;
};

template <class Stage, class T, int N>
__global__ void __launch_bounds__(kBlock) muon_kernel(MuonParams<Stage> params) {
  const std::int64_t at = thread_number() * N;
  if (at < params.count) muon_pack<T, N>(params.args, at);
}

/// One warp.
__global__ void muon_norm_kernel(MuonNormalization args) {
  double trace = 0;
  for (std::int64_t i = lane(); i < args.raw.rows; i += kWarp) {
    trace += *element<float>(args.raw, i, i);
  }
  trace = across_lanes(trace, Plus{});
  if (lane() == 0) *args.inverse_norm = MuonNormalization::inverse_norm_of(trace);
}

/// `matrices` are the stage's, a working one first.
template <class Stage>
void launch_muon(const Queue& queue, const Stage& args, std::initializer_list<Matrix> matrices) {
  const std::int64_t count = matrices.begin()->size();
  with_access(matrices, [&]<class T, int N>(Access<T, N>) {
    launch(queue, muon_kernel<Stage, T, N>, thread_per_item(count / N), {args, count});
  });
}

void run_muon(const Queue& queue, const MuonDirection& args) {
  launch_muon(queue, args, {args.direction, args.gradients, args.momentum});
}

void run_muon(const Queue& queue, const MuonNormalization& args) {
  launch(queue, muon_norm_kernel, {.threads = kWarp}, args);
  launch_muon(queue, args, {args.gram, args.raw});
}

void run_muon(const Queue& queue, const MuonFactor& args) {
  launch_muon(queue, args, {args.factor, args.gram, args.gram_squared});
}

void run_muon(const Queue& queue, const MuonMove& args) {
  launch_muon(queue, args, {args.direction, args.weights, args.rounded});
}

}  // namespace

void muon(const Queue& queue, const MuonArgs& args) {
  std::visit([&](const auto& stage) { run_muon(queue, stage); }, args.stage);
}

}  // namespace troupe::compute::cuda
