#include "launcher/cluster/job_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <sstream>
#include <utility>

#include "checkpoint/job_lock.h"
#include "checkpoint/retry.h"
#include "diagnostics/log.h"

namespace troupe::launcher {
namespace {

using checkpoint::try_to;

/// Time is counted in looks, so that a job which was suspended with its watcher is not silent.
constexpr Seconds kLook(0.25);
constexpr int kLooksPerHeartbeat = 4;

ExitCode as_exit_code(int number) {
  for (const ExitCode code :
       {ExitCode::kSuccess, ExitCode::kBadInput, ExitCode::kNonFinite, ExitCode::kPreempted}) {
    if (number == static_cast<int>(code)) return code;
  }
  return ExitCode::kFailure;
}

std::optional<JobEnding> read_ending(FileSystem& fs, const Path& file) {
  std::optional<JobEnding> ending;
  try_to([&] {
    // NFS remembers for a minute that a name was missing, but lists a folder afresh.
    if (!std::ranges::binary_search(fs.list(parent_of(file)), file.filename().string())) return;
    std::istringstream lines(read_file(fs, file));
    int number = 0;
    if (!(lines >> number).ignore()) return;
    ending = {as_exit_code(number)};
    std::getline(lines, ending->host_at_fault);
    std::getline(lines, ending->reason);
  });
  return ending;
}

class Watcher {
 public:
  Watcher(FileSystem& fs, const Invocation& job, const JobWatch& watch)
      : fs_(fs), watch_(watch), starter_(job.words.front()), child_(job, Child::Output::kShown) {}

  JobEnding await_end() {
    for (std::int64_t look = 0;; ++look) {
      if (const auto number = child_.wait(kLook)) return after_exit(*number);
      const bool listens = look % kLooksPerHeartbeat == 0;
      silence_ += kLook;
      if (listens) listen();
      if (watch_.asked_to_leave && (listens || !asked_)) ask_to_leave();

      const std::optional<JobEnding> ending = read_ending(fs_, watch_.ending_file);
      // mpirun would wait for ever on a host that is cut off. The pause lets the last words out.
      if (ending && ending->code == ExitCode::kFailure) return cut_short(*ending, Seconds(1));
      if (silence_ >= watch_.silence) {
        const std::string reason =
            fmt::format("it has shown no sign of life for {} s", watch_.silence.count());
        return cut_short(ending.value_or(JobEnding{.reason = reason}), Seconds(0));
      }
    }
  }

 private:
  [[nodiscard]] std::optional<std::string> heartbeats() const {
    std::optional<std::string> seen;
    try_to([&] { seen = checkpoint::heartbeats_in(fs_, watch_.run); });
    return seen;
  }

  void listen() {
    const std::optional<std::string> now = heartbeats();
    if (!now || std::exchange(heartbeats_, now) == now) return;
    silence_ = {};
    has_lived_ = true;
  }

  /// mpirun drops a signal for ranks that it has not started yet, hence the repeats.
  void ask_to_leave() {
    if (!std::exchange(asked_, true)) {
      watch_.on_leave();
      diagnostics::log().info("asking the ranks to save and leave");
    }
    if (!std::exchange(request_arrived_, has_lived_)) child_.signal(SIGUSR1);
  }

  /// The ranks' own word counts for more than mpirun's, which is that of whichever ended first.
  [[nodiscard]] JobEnding after_exit(int number) const {
    if (const auto ending = read_ending(fs_, watch_.ending_file)) return *ending;
    // Only a process that had not yet come to handle it dies of the request.
    const bool left = asked_ && number == 128 + SIGUSR1;
    return {.code = left ? ExitCode::kPreempted : as_exit_code(number),
            .reason = fmt::format("{} ended with code {}", starter_, number)};
  }

  /// mpirun's daemons end their ranks when it is killed, but srun has to tell Slurm first.
  [[nodiscard]] JobEnding cut_short(JobEnding ending, Seconds pause) const {
    if (child_.wait(pause) || starter_ != "srun") return ending;
    child_.signal(SIGHUP);
    std::ignore = child_.wait(Seconds(10));
    return ending;
  }

  FileSystem& fs_;
  const JobWatch& watch_;
  std::string starter_;
  std::optional<std::string> heartbeats_ = heartbeats();
  Seconds silence_{};
  bool has_lived_ = false;
  bool asked_ = false;
  bool request_arrived_ = false;
  Child child_;
};

}  // namespace

JobEnding watch_job(FileSystem& fs, Invocation job, const JobWatch& watch) {
  job.environment[kEndingFileVariable] = std::filesystem::absolute(watch.ending_file);
  JobEnding ending = Watcher(fs, job, watch).await_end();
  try_to([&] { fs.remove(watch.ending_file); });
  return ending;
}

}  // namespace troupe::launcher
