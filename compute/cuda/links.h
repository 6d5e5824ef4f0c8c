// The two ways in which GPUs exchange gradients and weights.
#pragma once

#include <memory>

#include "compute/cuda/gpu.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute::cuda {

/// NCCL on a stream of its own. All ranks call it together. Exists only in builds with NCCL.
std::unique_ptr<Link> make_nccl_link(Gpu& gpu, Communicator& communicator, Seconds timeout);

/// Copies to pinned memory, runs the collective of `host` there, and copies back.
std::unique_ptr<Link> make_host_link(Gpu& gpu, std::unique_ptr<Collectives> host);

}  // namespace troupe::compute::cuda
