#include "launcher/cluster/supervisor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>
#include <thread>
#include <utility>

#include "checkpoint/catalog.h"
#include "checkpoint/retry.h"
#include "diagnostics/log.h"
#include "training/journal.h"

namespace troupe::launcher {

using checkpoint::try_to;
using diagnostics::log;

namespace {

/// Ranks that fail to start name the first that did, as in "rank 3 on node1: ...".
bool names_a_rank_on(const std::string& reason, const std::string& host) {
  return !host.empty() && reason.find(fmt::format(" on {}: ", host)) != std::string::npos;
}

/// A folder in which no job has trained is left without a journal.
void journal(FileSystem& fs, const Path& run, const training::JournalEntry& entry) {
  try_to([&] {
    if (training::has_journal(fs, run)) training::add_to_journal(fs, run, entry);
  });
}

}  // namespace

Seconds pause_before_restart(std::int64_t failures_in_a_row) {
  if (failures_in_a_row < 2) return {};
  return Seconds(std::min(2 * std::pow(4.0, failures_in_a_row - 2), 300.0));
}

Supervisor::Supervisor(FileSystem& fs, Supervision supervision,
                       const std::atomic<bool>& asked_to_leave)
    : fs_(fs), supervision_(std::move(supervision)), asked_to_leave_(asked_to_leave) {
  tally_.launch = std::random_device()();
  if (!supervision_.tally_file.empty() && exists(fs_, supervision_.tally_file)) {
    std::istringstream(read_file(fs_, supervision_.tally_file)) >> tally_.launch >> tally_.tries >>
        tally_.failures >> tally_.newest_step >> tally_.trying;
  }
  look_for_progress();
}

JobEnding Supervisor::run(Invocation job) {
  if (asked_to_leave_) return {ExitCode::kPreempted};
  if (const auto left = time_left(); std::exchange(has_tried_, true) && left) {
    job.words.push_back(fmt::format("run.time_limit={:.1f}", std::max(left->count(), 1.0)));
  }
  job.environment[kLaunchVariable] = std::to_string(tally_.launch);
  job.environment[kTryVariable] = std::to_string(tally_.tries++);
  const std::string ending_name = fmt::format(".ending-{}-{}", tally_.launch, tally_.tries);
  keep_tally(true);
  JobEnding ending = watch_job(fs_, std::move(job),
                               {.run = supervision_.run,
                                .ending_file = supervision_.run / "logs" / ending_name,
                                .silence = supervision_.silence,
                                .asked_to_leave = asked_to_leave_,
                                // The save may be cut off, and this process with it.
                                .on_leave = [this] { keep_tally(false); }});
  look_for_progress();
  keep_tally(false);
  // A host that has just lost a GPU or a disk refuses the settings that it ran with before.
  const bool is_refusal = ending.code == ExitCode::kBadInput || ending.code == ExitCode::kFailure;
  if (is_refusal && !advanced_ && names_a_rank_on(ending.reason, last_blamed_)) {
    return {ExitCode::kFailure, last_blamed_, ending.reason};
  }
  // mpirun's own notices have pushed the ranks' error off the screen.
  if (ending.code == ExitCode::kBadInput || ending.code == ExitCode::kNonFinite) {
    log().info("no restart can help: " + ending.reason);
  }
  return ending;
}

bool Supervisor::count_failure(const JobEnding& failure) {
  const bool blamed_again =
      std::exchange(last_blamed_, failure.host_at_fault) == failure.host_at_fault;
  ++tally_.failures;
  host_to_avoid_ = blamed_again && tally_.failures > 1 ? failure.host_at_fault : "";
  keep_tally(false);
  if (tally_.failures > supervision_.restarts) {
    log().error(
        fmt::format("the job failed: {}; giving up after {} restarts with no new checkpoint",
                    failure.reason, supervision_.restarts));
    // Ranks that were killed have written nothing.
    journal(fs_, supervision_.run,
            {.event = "failed",
             .text = failure.reason,
             .exit_code = static_cast<int>(ExitCode::kFailure)});
    return false;
  }
  log().warning(fmt::format("the job failed: {}; {} of {} restarts left", failure.reason,
                            supervision_.restarts - tally_.failures + 1, supervision_.restarts));
  return true;
}

bool Supervisor::await_restart() {
  const Seconds pause = pause_before_restart(tally_.failures);
  if (const auto left = time_left(); left && *left < pause + Seconds(1)) {
    log().error("run.time_limit leaves no time for a restart");
    return false;
  }
  if (!asked_to_leave_) {
    log().info(pause > Seconds(0) ? fmt::format("restarting in {} s", pause.count())
                                  : "restarting");
  }
  constexpr Seconds kLook(0.1);
  for (Seconds waited{}; waited < pause && !asked_to_leave_; waited += kLook) {
    std::this_thread::sleep_for(kLook);
  }
  return !asked_to_leave_;
}

void Supervisor::note_requeue() const { journal(fs_, supervision_.run, {.event = "requeued"}); }

void Supervisor::look_for_progress() {
  std::vector<std::int64_t> steps;
  try_to([&] { steps = checkpoint::list_steps(fs_, supervision_.run); });
  advanced_ = !steps.empty() && steps.back() > tally_.newest_step;
  if (advanced_) tally_.failures = 0;
  // A run may have been rewound while its job was in the queue.
  if (advanced_ || (!has_tried_ && !steps.empty())) tally_.newest_step = steps.back();
}

void Supervisor::keep_tally(bool trying) {
  tally_.trying = trying;
  if (supervision_.tally_file.empty()) return;
  try {
    replace_file(fs_, supervision_.tally_file,
                 fmt::format("{} {} {} {} {:d}\n", tally_.launch, tally_.tries, tally_.failures,
                             tally_.newest_step, tally_.trying));
  } catch (const IoError& error) {
    log().warning(fmt::format("the count of restarts is not kept: {}", error.what()));
  }
}

std::optional<Seconds> Supervisor::time_left() const {
  if (supervision_.time_limit == Seconds(0)) return std::nullopt;
  return supervision_.time_limit - (std::chrono::steady_clock::now() - began_);
}

}  // namespace troupe::launcher
