#pragma once

#include <cstdint>
#include <memory>

#include "compute/parallel/collectives.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// Collectives over buffers in host memory. Sums are taken in a fixed order. In a job on several
/// hosts they advance on a thread of their own, which uses `communicator` beside the caller.
std::unique_ptr<Collectives> make_host_collectives(Communicator& communicator);

/// The most memory that they take besides the caller's buffers.
std::int64_t host_collective_bytes(const RankPlace& place);

}  // namespace troupe::compute
