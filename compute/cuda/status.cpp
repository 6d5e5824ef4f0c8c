#include "compute/cuda/status.h"

#include <fmt/core.h>

#include "core/error.h"

namespace troupe::compute::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a library would later take it for a failure of its own.
  throw DeviceError(fmt::format("CUDA cannot {}: {}", action, cudaGetErrorString(status)));
}

}  // namespace troupe::compute::cuda
