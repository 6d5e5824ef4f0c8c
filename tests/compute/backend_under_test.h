#pragma once

#include <memory>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute::testing {

/// Each program that links the shared suite defines this. Null skips the test: there is no GPU.
std::unique_ptr<Backend> open_backend_under_test(Communicator& communicator);

}  // namespace troupe::compute::testing
