#include "launcher/job_environment.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace troupe::launcher {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return std::nullopt;
  const std::string_view text = value;
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

bool parent_writes_to_terminal(int descriptor) {
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", getppid(), descriptor), ignored);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

/// 0 if it cannot be told.
int usable_cpus(pid_t process) {
  cpu_set_t cpus;
  return sched_getaffinity(process, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
}

}  // namespace

std::optional<int> launched_rank() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const auto rank = number_in(variable)) return rank;
  }
  return std::nullopt;
}

bool launched_on_one_host() {
  const auto size = number_in("OMPI_COMM_WORLD_SIZE");
  return size && size == number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
}

bool output_is_terminal() {
  if (!launched_rank()) return isatty(STDOUT_FILENO) == 1;
  // A script between mpirun and the rank has that same terminal, but a pipe for its errors.
  return parent_writes_to_terminal(STDOUT_FILENO) && parent_writes_to_terminal(STDERR_FILENO);
}

std::optional<std::string> idle_cores_warning(int ranks_on_host) {
  if (!number_in("OMPI_COMM_WORLD_RANK")) return std::nullopt;
  const int used = usable_cpus(getpid()) * ranks_on_host;
  const int offered = usable_cpus(getppid());
  if (used == 0 || used >= offered) return std::nullopt;
  return fmt::format(
      "mpirun has bound the ranks to {} of this host's {} CPUs; `mpirun --bind-to none` frees them",
      used, offered);
}

}  // namespace troupe::launcher
