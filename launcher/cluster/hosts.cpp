#include "launcher/cluster/hosts.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <span>

#include "core/host_name.h"
#include "diagnostics/log.h"
#include "launcher/cluster/job_command.h"

namespace troupe::launcher {
namespace {

using diagnostics::log;

struct Host {
  std::string name;
  /// What it calls itself.
  std::string own_name;
  /// Why it cannot take part, if it cannot.
  std::string problem;
};

std::string last_line(const std::string& text) { return text.substr(text.rfind('\n') + 1); }

/// A line for a host's shell, which prints the host's name if it has all that it needs.
std::string check_line(const Cluster& cluster, const Path& mark) {
  const Path file = std::filesystem::absolute(mark);
  const Path run = file.parent_path().parent_path();
  // NFS remembers that a name was missing, until the folder above it is listed.
  return fmt::format("ls {} >/dev/null; cd {} && ls -L {} >/dev/null && uname -n",
                     shell_line(Words{run.parent_path(), run, file.parent_path()}),
                     shell_word(std::filesystem::current_path().string()),
                     shell_line(Words{cluster.program, file}));
}

Invocation check_of(const Cluster& cluster, const std::string& host, const std::string& line) {
  // mpirun does not use ssh to its own host either.
  if (host == "localhost" || host == host_name()) return {{"bash", "-c", line}};
  Words words = ssh_command(cluster.ssh);
  append(words, {host, line});
  return {words};
}

/// All at once.
void check_some(const Cluster& cluster, std::span<Host> hosts, const std::string& line) {
  const auto deadline = std::chrono::steady_clock::now() + Seconds(cluster.ssh.timeout);
  std::deque<Child> checks;
  for (const Host& host : hosts) {
    checks.emplace_back(check_of(cluster, host.name, line), Child::Output::kKept);
  }
  for (Host& host : hosts) {
    const Child& check = checks.front();
    const auto code = check.wait(deadline - std::chrono::steady_clock::now());
    if (!code) {
      host.problem = fmt::format("it did not answer in {} s (ssh.timeout)", cluster.ssh.timeout);
    } else if (*code != 0) {
      host.problem = fmt::format("{} (code {})", last_line(check.err()), *code);
    } else {
      host.own_name = last_line(check.out());
    }
    checks.pop_front();
  }
}

std::vector<Host> check_hosts(const Cluster& cluster, const Path& mark) {
  constexpr std::size_t kAtOnce = 256;  // Each takes two descriptors.
  std::vector<Host> hosts;
  for (const std::string& name : cluster.ssh.hosts) hosts.push_back({name});
  for (std::size_t first = 0; first < hosts.size(); first += kAtOnce) {
    check_some(cluster, std::span(hosts).subspan(first, std::min(kAtOnce, hosts.size() - first)),
               check_line(cluster, mark));
  }
  return hosts;
}

void require_all_hosts(const Cluster& cluster, const Path& mark) {
  if (cluster.kind == Cluster::Kind::kLocal && access(cluster.program.c_str(), X_OK) != 0) {
    throw InputError(fmt::format("there is no program {:?} to run", cluster.program));
  }
  Words problems;
  for (const Host& host : check_hosts(cluster, mark)) {
    if (!host.problem.empty()) problems.push_back(host.name + ": " + host.problem);
  }
  if (problems.empty()) return;
  throw InputError(fmt::format(
      "every host must take ssh without a password, and have troupe, the working directory and "
      "run.dir under the same paths as here:\n  {}",
      fmt::join(problems, "\n  ")));
}

/// Those that answer, less the `avoided` as far as enough remain.
Words usable_hosts(const Cluster& cluster, const Path& mark, const Words& avoided) {
  std::vector<Host> hosts = check_hosts(cluster, mark);
  std::int64_t spare = std::ranges::count(hosts, "", &Host::problem) - cluster.ssh.min_hosts;
  Words names;
  for (Host& host : hosts) {
    if (host.problem.empty() && std::ranges::count(avoided, host.own_name) > 0 && spare-- > 0) {
      host.problem = "it has made the job fail twice in a row";
    }
    if (host.problem.empty()) {
      names.push_back(host.name);
    } else {
      log().warning(fmt::format("leaving out {}: {}", host.name, host.problem));
    }
  }
  return names;
}

}  // namespace

ExitCode run_on_hosts(const Cluster& cluster, const Words& arguments, const Path& mark,
                      Supervisor& supervisor) {
  require_all_hosts(cluster, mark);
  Cluster present = cluster;
  // mpirun takes only variables that it is told of to other hosts. The values follow in each try.
  for (const char* name : {kEndingFileVariable, kLaunchVariable, kTryVariable}) {
    present.environment[name] = "";
  }
  Words avoided;
  JobEnding ending = supervisor.run(job_command(present, arguments));
  while (ending.code == ExitCode::kFailure && supervisor.count_failure(ending) &&
         supervisor.await_restart()) {
    if (!supervisor.host_to_avoid().empty()) avoided.push_back(supervisor.host_to_avoid());
    present.ssh.hosts = usable_hosts(cluster, mark, avoided);
    if (cluster.kind == Cluster::Kind::kSsh &&
        std::ssize(present.ssh.hosts) < cluster.ssh.min_hosts) {
      ending = {.reason = fmt::format("fewer hosts answer than ssh.min_hosts ({})",
                                      cluster.ssh.min_hosts)};
    } else {
      ending = supervisor.run(job_command(present, arguments));
    }
  }
  return ending.code;
}

}  // namespace troupe::launcher
