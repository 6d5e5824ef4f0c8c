#include "compute/cuda/fused_attention.h"

#include <fmt/core.h>

#include <utility>

#include "compute/cuda/sdpa_problem.h"

namespace troupe::compute::cuda {

bool FusedAttention::try_run(const AttentionBackwardArgs& args) {
  const std::optional<SdpaCall> call = as_sdpa_call(args);
  if (!call) return false;
  auto found = plans_.find(call->problem);
  if (found == plans_.end()) found = plans_.emplace(call->problem, make_plan(call->problem)).first;
  SdpaPlan* plan = found->second.get();
  if (plan == nullptr) return false;
  plan->run(call->tensors, gpu_.queue().scratch(plan->workspace_bytes()));
  return true;
}

void FusedAttention::trim() {
  constexpr std::size_t kMostPlans = 256;
  if (plans_.size() <= kMostPlans) return;
  gpu_.prepare_to_free();
  plans_.clear();
}

std::unique_ptr<SdpaPlan> FusedAttention::make_plan(const SdpaProblem& problem) {
  try {
    if (!planner_) throw SdpaRefusal("this build has no cuDNN");
    std::unique_ptr<SdpaPlan> plan = planner_->plan(problem);
    // A backward pass that repeats bit for bit may hold all of the scores.
    if (plan->workspace_bytes() > gpu_.properties().totalGlobalMem / 8) {
      throw SdpaRefusal(
          fmt::format("cuDNN wants {} MiB of workspace", plan->workspace_bytes() >> 20U));
    }
    return plan;
  } catch (const SdpaRefusal& refusal) {
    if (!std::exchange(has_notified_, true)) {
      notify_(fmt::format("attention uses troupe's own, slower kernel: {}", refusal.what()));
    }
    return nullptr;
  }
}

}  // namespace troupe::compute::cuda
