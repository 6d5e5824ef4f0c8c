#pragma once

#include "compute/cpu/kernels.h"
#include "compute/cpu/team.h"

namespace troupe::compute::cpu {

/// Spreads attention over a team: by segments and key heads, and where those are too few, by
/// queries.
class AttentionTasks {
 public:
  explicit AttentionTasks(Team& team) : team_(team) {}

  void forward(const AttentionArgs& args);
  void backward(const AttentionBackwardArgs& args);

 private:
  Team& team_;
  PerType<AttentionKernels> kernels_{select_attention_kernels};
  Scratch key_sums_;
};

}  // namespace troupe::compute::cpu
