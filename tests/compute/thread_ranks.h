#pragma once

#include <functional>

#include "compute/parallel/communicator.h"

namespace troupe::compute::testing {

/// Runs `body` as each of `ranks` ranks, on threads. A transfer happens only when its receiver
/// waits or tests, so a buffer that is reused too early gives a wrong answer.
void run_on_ranks(int ranks, const std::function<void(Communicator&)>& body);

}  // namespace troupe::compute::testing
