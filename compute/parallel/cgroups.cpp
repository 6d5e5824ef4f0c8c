#include "compute/parallel/cgroups.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace troupe::compute {
namespace {

using std::filesystem::path;

/// `read(folder)` gives a cgroup's own limit, which is not positive if it has none.
template <class Read>
std::optional<double> tightest(const path& mount, const path& group, const Read& read) {
  std::optional<double> limit;
  for (path level = group.relative_path();; level = level.parent_path()) {
    if (const double own = read(mount / level); own > 0) limit = std::min(limit.value_or(own), own);
    if (level.empty()) return limit;
  }
}

template <class Limit>
std::optional<double> own_limit(const std::string& controller, const Limit& limit_of) {
  std::ifstream memberships("/proc/self/cgroup");
  // Lines read "0::/path" for version 2, and "4:cpu,cpuacct:/path" for version 1.
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && !(controllers + ",").starts_with(controller + ",")) continue;
    if (const auto limit = limit_of("/sys/fs/cgroup/" + controllers, group)) return limit;
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> cgroup_quota(const path& mount, const path& group) {
  return tightest(mount, group, [](const path& folder) {
    double time = 0;
    double period = 0;
    std::ifstream(folder / "cpu.max") >> time >> period;
    std::ifstream(folder / "cpu.cfs_quota_us") >> time;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
    return period > 0 ? time / period : 0;
  });
}

std::optional<double> cgroup_memory(const path& mount, const path& group) {
  return tightest(mount, group, [](const path& folder) {
    double bytes = 0;
    std::ifstream(folder / "memory.max") >> bytes;
    std::ifstream(folder / "memory.limit_in_bytes") >> bytes;
    return bytes;
  });
}

std::optional<double> own_cpu_quota() { return own_limit("cpu", cgroup_quota); }

std::int64_t host_memory_bytes() {
  const auto installed = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return static_cast<std::int64_t>(
      std::min(installed, own_limit("memory", cgroup_memory).value_or(installed)));
}

}  // namespace troupe::compute
