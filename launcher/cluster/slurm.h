// Runs under Slurm: the batch script, and the supervisor that it starts in each allocation.
#pragma once

#include <string>

#include "launcher/cluster/cluster_file.h"
#include "launcher/cluster/supervisor.h"

namespace troupe::launcher {

/// Runs one of Slurm's commands that does no harm twice, and returns its output. It outlasts any
/// outage of the controller, during which no other job could get these nodes. Other failures are
/// tried again five times, and then throw Error.
std::string insist(const Words& words, Seconds pause = Seconds(3));

/// A script that runs `command` in the working directory and needs the cluster file no more.
/// Throws InputError for a path that no #SBATCH line can hold.
std::string batch_script(const Cluster& cluster, const Path& run, const Invocation& command);

/// Keeps the script as RUN/logs/slurm-ID.sbatch. Throws InputError if Slurm refuses it.
void submit(FileSystem& fs, const Cluster& cluster, const Path& run, const std::string& script);

/// Throws InputError outside an allocation.
std::string slurm_job_id();

/// Runs `job`. A first failure restarts it in place, to keep the allocation. After another, a
/// preemption or the time limit, the batch job goes back into the queue; a cancelled one never.
ExitCode run_in_allocation(const Invocation& job, Supervisor& supervisor);

}  // namespace troupe::launcher
