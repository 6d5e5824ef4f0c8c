// What mpirun or srun told this process, readable before MPI starts.
#pragma once

#include <optional>

namespace troupe::launcher {

/// This process's rank, or nothing if no MPI launcher started it.
std::optional<int> launched_rank();

/// Whether Open MPI's mpirun started all of the job's ranks on this host.
bool launched_on_one_host();

}  // namespace troupe::launcher
