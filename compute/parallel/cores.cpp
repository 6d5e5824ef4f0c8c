#include "compute/parallel/cores.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <sstream>

#include "core/host_name.h"

namespace troupe::compute {
namespace {

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
  // Under OMP_PLACES or OMP_PROC_BIND the runtime has already narrowed this thread to one place.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    cpus.resize(cpus.size() + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, &*(cpus.end() - omp_get_place_num_procs(place)));
  }
  if (!cpus.empty()) return cpus;

  std::array<cpu_set_t, 16> sets{};
  sched_getaffinity(0, sizeof(sets), sets.data());
  for (int cpu = 0; cpu < CPU_SETSIZE * std::ssize(sets); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(sets), sets.data())) cpus.push_back(cpu);
  }
  return cpus;
}

// Each physical core goes by its first hardware thread. A second thread on one gains nothing here.
std::set<int> allowed_cores() {
  std::set<int> cores;
  for (int cpu : allowed_cpus()) {
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        cpu;
    cores.insert(cpu);
  }
  return cores;
}

}  // namespace

double share_of_cores(const std::set<int>& mine, const std::vector<std::set<int>>& host_ranks) {
  double share = 0;
  for (const int core : mine) {
    share +=
        1.0 / static_cast<double>(std::ranges::count_if(
                  host_ranks, [&](const std::set<int>& cores) { return cores.contains(core); }));
  }
  return share;
}

int available_threads(Communicator& communicator) {
  const std::string prefix = host_name() + "\n";
  const std::set<int> mine = allowed_cores();

  std::vector<std::set<int>> host_ranks;
  for (const std::string& told :
       communicator.all_gather(fmt::format("{}{}", prefix, fmt::join(mine, " ")))) {
    if (!told.starts_with(prefix)) continue;
    std::istringstream numbers(told.substr(prefix.size()));
    host_ranks.emplace_back(std::istream_iterator<int>(numbers), std::istream_iterator<int>());
  }
  double cores = share_of_cores(mine, host_ranks);
  if (const auto quota = own_cpu_quota())
    cores = std::min(cores, *quota / communicator.place().local_size);
  // Thirds do not add up to a whole number exactly.
  return std::max(1, static_cast<int>(cores + 1e-6));
}

}  // namespace troupe::compute
