#pragma once

#include <memory>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// Computes on `threads` OpenMP threads, of which the caller is one.
/// Talks to no other rank until its collectives are used.
std::unique_ptr<Backend> make_cpu_backend(Communicator& communicator, int threads);

}  // namespace troupe::compute
