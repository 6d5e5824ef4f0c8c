// Runs on this machine or on hosts that ssh reaches.
#pragma once

#include "launcher/cluster/cluster_file.h"
#include "launcher/cluster/supervisor.h"

namespace troupe::launcher {

/// Trains with `arguments` until the run ends or the supervisor gives up. Each restart takes the
/// hosts that answer then, and that see `mark`, a new file in RUN/logs: the supervisor knows only
/// from that folder that a job lives. Throws InputError if a host falls short at the start.
ExitCode run_on_hosts(const Cluster& cluster, const Words& arguments, const Path& mark,
                      Supervisor& supervisor);

}  // namespace troupe::launcher
