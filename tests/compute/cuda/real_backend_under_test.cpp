#include "compute/device.h"
#include "tests/compute/backend_under_test.h"

namespace troupe::compute::testing {

// A GPU that is there but cannot be used fails the tests.
std::unique_ptr<Backend> open_backend_under_test(Communicator& communicator) {
  auto backend = open_device(communicator, {.threads = 1, .share_gpu = true, .check_gpu = false});
  return backend->info().kind == "cuda" ? std::move(backend) : nullptr;
}

}  // namespace troupe::compute::testing
