#pragma once

#include <set>
#include <vector>

#include "compute/parallel/cgroups.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// The number of threads that this rank can keep busy, at least 1: its part of the physical cores
/// that it may run on, which other ranks of the host may share, within any cgroup CPU quota.
/// All ranks call it together.
int available_threads(Communicator& communicator);

/// One rank's part of the cores `mine`, given those of every rank on the host, itself included.
/// A core that several ranks may use is split evenly among them.
double share_of_cores(const std::set<int>& mine, const std::vector<std::set<int>>& host_ranks);

}  // namespace troupe::compute
