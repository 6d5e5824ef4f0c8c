// Which attention calls go to cuDNN, and how they look to it.
#pragma once

#include <optional>
#include <vector>

#include "compute/cuda/sdpa.h"
#include "compute/kernel_args.h"

namespace troupe::compute::cuda {

struct SdpaCall {
  SdpaProblem problem;
  std::vector<void*> tensors;
};

/// Describes forward when `args.d_out` is absent, and otherwise backward.
///
/// cuDNN gets bf16 segments of one length, with no bias or dropout. It draws dropout masks of its
/// own, which would depend on how the batch is split, and it would need a new plan for nearly every
/// ragged batch. The choice follows from the call alone, so that a resumed run makes the same one.
std::optional<SdpaCall> as_sdpa_call(const AttentionBackwardArgs& args);

}  // namespace troupe::compute::cuda
