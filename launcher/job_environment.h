// What mpirun or srun told this process, readable before MPI starts.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace troupe::launcher {

/// This process's rank, or nothing if no MPI launcher started it.
std::optional<int> launched_rank();

/// Whether Open MPI's mpirun started all of the job's ranks on this host.
bool launched_on_one_host();

/// Throws InputError, with the cure, if srun has started several tasks and this one has come to be
/// a job of its own.
void refuse_lone_task();

/// When Slurm will end the allocation, if there is one and it has a limit. May ask `squeue`.
std::optional<std::chrono::system_clock::time_point> allocation_end();

/// Whether standard output ends on a terminal. mpirun gives every rank a terminal of its own,
/// wherever it then sends the text, so under it this asks about mpirun's.
bool output_is_terminal();

/// A warning for ranks that mpirun or srun has bound so tightly that cores of the host stay idle.
std::optional<std::string> idle_cores_warning(int ranks_on_host);

}  // namespace troupe::launcher
