#include "compute/device_gpu.h"
#include "tests/compute/backend_under_test.h"

// The emulator counts its own objects, and the leak checker needs ptrace, which sandboxes refuse.
extern "C" const char* __asan_default_options() {  // NOLINT(readability-identifier-naming)
  return "detect_leaks=0";
}

namespace troupe::compute::testing {

std::unique_ptr<Backend> open_backend_under_test(Communicator& communicator) {
  return open_gpu(*troupe_cuda_module(), communicator, {.check_gpu = false});
}

}  // namespace troupe::compute::testing
