#pragma once

#include <map>
#include <memory>

#include "compute/cuda/gpu.h"
#include "compute/cuda/sdpa.h"
#include "compute/device.h"

namespace troupe::compute::cuda {

/// Runs on cuDNN the attention calls that it can take, with a plan cached for each shape.
class FusedAttention {
 public:
  /// `planner` is null in a build without cuDNN.
  FusedAttention(Gpu& gpu, std::unique_ptr<SdpaPlanner> planner, Notify notify)
      : gpu_(gpu), planner_(std::move(planner)), notify_(std::move(notify)) {}

  /// Forward when `args.d_out` is absent, and otherwise backward. False if nothing was done.
  bool try_run(const AttentionBackwardArgs& args);
  /// Bounds the cache. Call it outside repeatable work, which needs its plans until it is recorded.
  void trim();

 private:
  std::unique_ptr<SdpaPlan> make_plan(const SdpaProblem& problem);

  Gpu& gpu_;
  std::unique_ptr<SdpaPlanner> planner_;
  Notify notify_;
  bool has_notified_ = false;
  /// Null for a problem that was refused.
  std::map<SdpaProblem, std::unique_ptr<SdpaPlan>> plans_;
};

}  // namespace troupe::compute::cuda
