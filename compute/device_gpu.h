// Giving each rank of a job a GPU that is known to work.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compute/cuda/module.h"

namespace troupe::compute {

/// Runs `work` on every rank. If it throws on any, all throw the first such rank's error, which
/// then names that rank and its host. `work` must not use the communicator where others may not.
void run_on_all_ranks(Communicator& communicator, const std::function<void()>& work);

/// Opens the GPU that this rank's local rank picks, checks it, connects it with the other ranks'
/// and verifies a collective. All ranks call it together, and all succeed or throw the same error.
std::unique_ptr<Backend> open_gpu(const CudaModule& module, Communicator& communicator,
                                  const DeviceOptions& options);

}  // namespace troupe::compute
