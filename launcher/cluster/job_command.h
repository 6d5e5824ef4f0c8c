// The command that starts a cluster's ranks.
#pragma once

#include "launcher/cluster/cluster_file.h"

namespace troupe::launcher {

/// ssh and its options, as both mpirun and the check of the hosts run it.
Words ssh_command(const SshSection& ssh);

/// The mpirun or srun command whose ranks run `troupe train ARGUMENTS...`.
Invocation job_command(const Cluster& cluster, const Words& arguments);

}  // namespace troupe::launcher
