#include "compute/cpu/cpu_backend.h"
#include "tests/compute/backend_under_test.h"

namespace troupe::compute::testing {

std::unique_ptr<Backend> open_backend_under_test(Communicator& communicator) {
  return make_cpu_backend(communicator, 3);
}

}  // namespace troupe::compute::testing
