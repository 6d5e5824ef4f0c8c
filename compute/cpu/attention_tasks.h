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

  /// The scratch memory that `backward` would write on a team of `threads`, each of which packs the
  /// keys and values of a whole segment. Follows none of the pointers in `args`.
  static std::int64_t backward_bytes(const AttentionBackwardArgs& args, std::int64_t threads);

 private:
  Team& team_;
  PerType<AttentionKernels> kernels_{select_attention_kernels};
  Scratch key_sums_;
};

}  // namespace troupe::compute::cpu
