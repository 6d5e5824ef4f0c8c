#pragma once

#include <functional>

#include "compute/parallel/communicator.h"
#include "core/exit_code.h"

namespace troupe::launcher {

/// Runs `work` on each rank of the job, with MPI started around it. A process that no MPI launcher
/// started is a job of one rank. Call it once, before any other thread exists. It refuses ranks
/// that run different builds, and tasks of one srun that are not connected.
///
/// A training::JobError (see training/together.h) is printed once. Any other error is one rank's
/// own, and the others may be waiting for that rank: it is printed with the rank, and ends them
/// all.
ExitCode run_on_ranks(const std::function<ExitCode(compute::Communicator&)>& work);

}  // namespace troupe::launcher
