// The limits that a container or a batch system has put on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace troupe::compute {

/// The tightest CPU quota, in cores, of the cgroup `group` or any above it, with the cgroup file
/// system mounted at `mount`.
std::optional<double> cgroup_quota(const std::filesystem::path& mount,
                                   const std::filesystem::path& group);
/// The same for memory, in bytes.
std::optional<double> cgroup_memory(const std::filesystem::path& mount,
                                    const std::filesystem::path& group);

/// Of this process's cgroup.
std::optional<double> own_cpu_quota();
/// The host's memory without swap, within the limit of this process's cgroup.
std::int64_t host_memory_bytes();

}  // namespace troupe::compute
