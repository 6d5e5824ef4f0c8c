#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "compute/cpu/cpu_backend.h"
#include "tests/compute/backend_under_test.h"

namespace troupe::compute::testing {

// The variable that limits oneDNN limits the SIMD kernels too, as an older processor would.
std::unique_ptr<Backend> open_backend_under_test(Communicator& communicator) {
  if (const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA")) {
    // Better targets have lower bits.
    hwy::DisableTargets((std::string_view(limit) == "AVX2" ? HWY_AVX2 : HWY_SSE4) - 1);
  }
  return make_cpu_backend(communicator, 3);
}

}  // namespace troupe::compute::testing
