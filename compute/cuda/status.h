#pragma once

#include <cuda_runtime_api.h>

namespace troupe::compute::cuda {

/// Throws DeviceError unless `status` is success. `action` completes "CUDA cannot ...".
void check(cudaError_t status, const char* action);

}  // namespace troupe::compute::cuda
