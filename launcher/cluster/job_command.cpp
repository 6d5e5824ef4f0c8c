#include "launcher/cluster/job_command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

namespace troupe::launcher {
namespace {

using Parameters = std::map<std::string, std::string>;

Parameters open_mpi_parameters(const Cluster& cluster) {
  // mpirun's pause between SIGTERM and SIGKILL would only delay a restart: the supervisor asks
  // for a save with SIGUSR1, which has no deadline, and keeps SIGTERM from mpirun.
  Parameters parameters = {{"odls_base_sigkill_timeout", "0"}};
  if (!cluster.network.empty()) {
    parameters["oob_tcp_if_include"] = parameters["btl_tcp_if_include"] = cluster.network;
  }
  switch (cluster.kind) {
    case Cluster::Kind::kLocal:
      parameters.erase("oob_tcp_if_include");
      if (cluster.ranks_per_host > std::thread::hardware_concurrency()) {
        parameters["mpi_yield_when_idle"] = "1";
      }
      break;
    case Cluster::Kind::kSsh:
      // What remains is called rsh in Open MPI 4, and ssh in 5.
      parameters["plm"] = "^alps,lsf,pals,slurm,tm";
      parameters["plm_rsh_agent"] = fmt::to_string(fmt::join(ssh_command(cluster.ssh), " "));
      // So that the hosts need no keys to each other.
      parameters["plm_rsh_no_tree_spawn"] = "1";
      parameters["orte_keep_fqdn_hostnames"] = parameters["prte_keep_fqdn_hostnames"] = "1";
      break;
    case Cluster::Kind::kSlurm:
      // scancel signals every process, and on SIGTERM mpirun's daemons would kill their ranks.
      parameters["prte_launch_agent"] = "env --block-signal=TERM prted";
      break;
  }
  return parameters;
}

/// Those that would stop Open MPI 5. Given with --gmca, they do not reach its daemons.
Parameters open_mpi_4_parameters(const Cluster& cluster) {
  if (cluster.kind == Cluster::Kind::kLocal) return {{"oob_tcp_if_include", "lo"}};
  if (cluster.kind == Cluster::Kind::kSlurm) {
    return {{"orte_launch_agent", "env --block-signal=TERM orted"}};
  }
  return {};
}

Words placement(const Cluster& cluster) {
  const std::int64_t each = cluster.ranks_per_host;
  if (cluster.kind == Cluster::Kind::kSlurm) {
    return {"-np", std::to_string(each * cluster.slurm.nodes)};
  }
  Words hosts = cluster.kind == Cluster::Kind::kSsh ? cluster.ssh.hosts : Words{"localhost"};
  for (std::string& host : hosts) host += fmt::format(":{}", each);
  return {"-np", std::to_string(each * std::ssize(hosts)), "--host",
          fmt::to_string(fmt::join(hosts, ","))};
}

void start_with_mpirun(const Cluster& cluster, Invocation& job) {
  job.words = cluster.mpirun;
  if (geteuid() == 0) job.words.emplace_back("--allow-run-as-root");
  append(job.words, placement(cluster));
  if (cluster.bind_to != "none") append(job.words, {"--map-by", cluster.bind_to});
  append(job.words, {"--bind-to", cluster.bind_to});
  const auto give = [&](const std::string& option, const Parameters& parameters) {
    for (const auto& [name, value] : parameters) {
      const bool overruled = std::ranges::count(cluster.mpirun, name) > 0 ||
                             cluster.environment.contains("OMPI_MCA_" + name);
      if (!overruled) append(job.words, {option, name, value});
    }
  };
  give("--mca", open_mpi_parameters(cluster));
  give("--gmca", open_mpi_4_parameters(cluster));
  // By name only, as any user of a host can read its command lines.
  for (const auto& [name, value] : job.environment) append(job.words, {"-x", name});
}

void start_with_srun(const Cluster& cluster, Invocation& job) {
  const Parameters bindings = {{"none", "none"}, {"numa", "ldoms"}, {"socket", "sockets"}};
  job.words = {"srun", "--mpi=" + cluster.slurm.mpi, "--export=ALL", "--kill-on-bad-exit=1",
               "--cpu-bind=" + bindings.at(cluster.bind_to)};
  // Since Slurm 22.05 srun does not take this from its allocation.
  if (cluster.slurm.cpus_per_rank > 0) {
    job.words.push_back(fmt::format("--cpus-per-task={}", cluster.slurm.cpus_per_rank));
  }
  if (!cluster.network.empty()) {
    job.environment.emplace("OMPI_MCA_btl_tcp_if_include", cluster.network);
  }
}

}  // namespace

Words ssh_command(const SshSection& ssh) {
  Words words = ssh.command;
  if (Path(words.front()).filename() == "ssh") {
    append(words, {"-o", "BatchMode=yes", "-o",
                   fmt::format("ConnectTimeout={}", std::llround(ssh.timeout))});
  }
  return words;
}

Invocation job_command(const Cluster& cluster, const Words& arguments) {
  Invocation job{.environment = cluster.environment};
  // NCCL takes names, but no subnet.
  if (!cluster.network.empty() && cluster.network.find('/') == std::string::npos) {
    job.environment.emplace("NCCL_SOCKET_IFNAME", "=" + cluster.network);
  }
  if (cluster.kind == Cluster::Kind::kSlurm && cluster.slurm.mpi != "mpirun") {
    start_with_srun(cluster, job);
  } else {
    start_with_mpirun(cluster, job);
  }
  append(job.words, {cluster.program, "train"});
  for (const std::string& argument : arguments) {
    // A settings file of such a name would be read as mpirun's or troupe's own argument.
    const bool misleads = argument == ":" || argument.starts_with('-');
    job.words.push_back(misleads ? "./" + argument : argument);
  }
  return job;
}

}  // namespace troupe::launcher
