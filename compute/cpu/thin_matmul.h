// Kernels for the shapes of generation, where a few rows meet a large matrix. Their time goes into
// reading that matrix, so they use it as it lies and pack nothing.
#pragma once

#include "compute/cpu/team.h"
#include "compute/kernel_args.h"

namespace troupe::compute::cpu {

// Each does the whole Backend call if its shape is a thin one, and tells whether it did.
bool try_thin_matmul(const MatmulArgs& args, Team& team);
bool try_thin_attention(const AttentionArgs& args, Team& team);

}  // namespace troupe::compute::cpu
