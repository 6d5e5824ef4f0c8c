#pragma once

#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// The number of threads that this rank can keep busy, at least 1: its part of the physical cores
/// that it may run on, which other ranks of the host may share, within any cgroup CPU quota.
/// All ranks call it together.
int available_threads(Communicator& communicator);

}  // namespace troupe::compute
