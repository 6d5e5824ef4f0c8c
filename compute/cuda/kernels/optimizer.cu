#include "compute/cuda/kernels/launch.cuh"
#include "compute/cuda/kernels/packs.cuh"

namespace troupe::compute::cuda {
namespace {

struct PlanParams {
  const StepTotals* totals;
  AdamWSettings settings;
  UpdatePlan* plan;
};

__global__ void plan_update_kernel(PlanParams params) {
  compute::plan_update(*params.totals, params.settings, *params.plan);
}

struct AdamWParams {
  AdamWArgs args;
  std::int64_t begin;
  std::int64_t end;
};

template <int N>
__global__ void __launch_bounds__(kBlock) adamw_kernel(AdamWParams params) {
  const AdamWArgs& args = params.args;
  const UpdatePlan plan = *args.plan;
  const std::int64_t at = params.begin + thread_number() * N;
  if (at >= params.end || plan.skip != 0) return;

  Floats<N> weights = load<N>(args.weights + at);
  Floats<N> first = load<N>(args.first_moments + at);
  Floats<N> second = load<N>(args.second_moments + at);
  const Floats<N> gradients = load<N>(args.gradients + at);
  // x * 0 is 0 for a finite x, and NaN for any other.
  float taint = 0;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    const auto next = adamw_step<float>({weights.at[i], first.at[i], second.at[i]}, gradients.at[i],
                                        args.settings, plan);
    weights.at[i] = next.weight;
    first.at[i] = next.first_moment;
    second.at[i] = next.second_moment;
    taint += next.weight * 0 + next.first_moment * 0 + next.second_moment * 0;
  }
  store(args.weights + at, weights);
  store(args.first_moments + at, first);
  store(args.second_moments + at, second);
  if (args.rounded.data != nullptr) store(element<Bfloat16>(args.rounded, 0, at), weights);
  if (taint != 0) args.plan->wrote_non_finite = 1;
}

}  // namespace

void plan_update(const Queue& queue, const StepTotals* totals, const AdamWSettings& settings,
                 UpdatePlan* plan) {
  launch(queue, plan_update_kernel, {.threads = 1}, {totals, settings, plan});
}

void adamw(const Queue& queue, const AdamWArgs& args) {
  const auto run = [&]<int N>(Access<float, N>, std::int64_t first, std::int64_t count) {
    launch(queue, adamw_kernel<N>, thread_per_item(count / N), {args, first, first + count});
  };
  in_packs_then_singly<float>(
      args.count,
      {args.weights, args.first_moments, args.second_moments, args.gradients, args.rounded.data},
      run);
}

}  // namespace troupe::compute::cuda
