// Giving each rank of a job a GPU that is known to work.
#pragma once

#include <memory>

#include "compute/cuda/module.h"

namespace troupe::compute {

/// Opens the GPU that this rank's local rank picks, checks it, connects it with the other ranks'
/// and verifies a collective. All ranks call it together, and all succeed or throw the same
/// JobError.
std::unique_ptr<Backend> open_gpu(const CudaModule& module, Communicator& communicator,
                                  const DeviceOptions& options);

}  // namespace troupe::compute
