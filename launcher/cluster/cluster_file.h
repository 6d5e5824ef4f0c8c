// Where and how `troupe launch` starts a job. docs/clusters.md explains each key.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/file_system.h"
#include "launcher/cluster/words.h"

namespace troupe::launcher {

struct SshSection {
  Words hosts;
  std::int64_t min_hosts = 1;
  Words command = {"ssh"};
  /// Seconds in which a host must answer.
  double timeout = 20;
};

/// A zero or an empty text leaves the choice to the site.
struct SlurmSection {
  std::int64_t nodes = 1;
  std::int64_t gpus_per_node = 0;
  std::int64_t cpus_per_rank = 0;
  std::string memory;
  /// Seconds, as is `save_time`.
  double time = 0;
  double save_time = 300;
  std::string account;
  std::string partition;
  std::string qos;
  /// srun's --mpi, or "mpirun" to start the ranks with that instead.
  std::string mpi = "pmix";
  Words modules;
  /// Lines of shell code.
  Words setup;
  Words options;
};

struct Cluster {
  enum class Kind : std::uint8_t { kLocal, kSsh, kSlurm };

  Kind kind = Kind::kLocal;
  std::int64_t ranks_per_host = 1;
  std::string bind_to = "none";
  /// Interfaces or subnets, with commas between them.
  std::string network;
  std::int64_t restarts = 5;
  /// The absolute path of troupe on every host.
  std::string program;
  Words mpirun = {"mpirun"};
  std::map<std::string, std::string> environment;
  SshSection ssh;
  SlurmSection slurm;
};

/// Throws one InputError that names every problem. Among them is any value that Open MPI would
/// hand to another host's shell as code.
Cluster read_cluster(FileSystem& fs, const std::string& file);

}  // namespace troupe::launcher
