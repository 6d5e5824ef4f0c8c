#include "launcher/job_environment.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string_view>

#include "core/error.h"

namespace troupe::launcher {
namespace {

template <class Number>
std::optional<Number> leading_number(const char* value) {
  if (value == nullptr) return std::nullopt;
  const std::string_view text = value;
  Number number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<int> number_in(const char* variable) {
  return leading_number<int>(std::getenv(variable));
}

/// 0 unless srun started this very process, and not a script's shell, a terminal's or mpirun.
int tasks_of_srun() {
  if (number_in("OMPI_COMM_WORLD_RANK") || number_in("SLURM_PTY_PORT")) return 0;
  if (const auto tasks = number_in("SLURM_STEP_NUM_TASKS")) return *tasks;
  const bool is_task = number_in("SLURM_STEP_ID") || number_in("SLURM_PROCID") > 0;
  return is_task ? number_in("SLURM_NTASKS").value_or(0) : 0;
}

/// In seconds since 1970.
std::optional<std::int64_t> ask_slurm_for_end(int job) {
  const std::string command =
      fmt::format("SLURM_TIME_FORMAT=%s timeout 20 squeue -h -j {} -o %e 2>/dev/null", job);
  // NOLINTNEXTLINE(bugprone-command-processor): it holds nothing from outside but a number.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer(popen(command.c_str(), "r"), pclose);
  std::array<char, 64> line{};
  if (!answer) return std::nullopt;
  return leading_number<std::int64_t>(std::fgets(line.data(), line.size(), answer.get()));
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

void refuse_lone_task() {
  if (tasks_of_srun() <= 1) return;
  throw InputError(fmt::format(
      "srun has started {} tasks that MPI does not connect, so each would be a job of its own. Use "
      "`srun --mpi=pmix` (`srun --mpi=list` shows the choices), or mpirun in place of srun. For "
      "separate runs, start each with `mpirun -np 1`",
      tasks_of_srun()));
}

std::optional<std::chrono::system_clock::time_point> allocation_end() {
  using Clock = std::chrono::system_clock;
  // Slurm sets it from version 23.02 on.
  auto end = leading_number<std::int64_t>(std::getenv("SLURM_JOB_END_TIME"));
  if (const auto job = number_in("SLURM_JOB_ID"); job && !end) end = ask_slurm_for_end(*job);
  // An end that has passed belongs to a limit that was raised or is not enforced.
  const std::int64_t now = Clock::to_time_t(Clock::now());
  constexpr std::int64_t kYear = std::int64_t{365} * 24 * 3600;
  if (!end || *end <= now || *end > now + kYear) return std::nullopt;
  return Clock::from_time_t(*end);
}

bool output_is_terminal() {
  if (!launched_rank()) return isatty(STDOUT_FILENO) == 1;
  // A script between mpirun and the rank has that same terminal, but a pipe for its errors.
  return parent_writes_to_terminal(STDOUT_FILENO) && parent_writes_to_terminal(STDERR_FILENO);
}

std::optional<std::string> idle_cores_warning(int ranks_on_host) {
  const bool by_srun = tasks_of_srun() > 0;
  if (!by_srun && !number_in("OMPI_COMM_WORLD_RANK")) return std::nullopt;
  const int used = usable_cpus(getpid()) * ranks_on_host;
  const int offered =
      by_srun ? number_in("SLURM_CPUS_ON_NODE").value_or(0) : usable_cpus(getppid());
  if (used == 0 || used >= offered) return std::nullopt;
  const std::string cure = by_srun ? fmt::format("srun --cpus-per-task={}", offered / ranks_on_host)
                                   : "mpirun --bind-to none";
  return fmt::format("{} has bound the ranks to {} of this host's {} CPUs; `{}` frees them",
                     by_srun ? "srun" : "mpirun", used, offered, cure);
}

}  // namespace troupe::launcher
