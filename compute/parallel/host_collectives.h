#pragma once

#include <memory>

#include "compute/parallel/collectives.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// Collectives over buffers in host memory. Sums are taken in a fixed order.
std::unique_ptr<Collectives> make_host_collectives(Communicator& communicator);

}  // namespace troupe::compute
