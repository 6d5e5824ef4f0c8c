// Tries a job again after a failure, within bounds.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "launcher/cluster/job_watch.h"
#include "launcher/cluster/presence.h"

namespace troupe::launcher {

struct Supervision {
  Path run;
  /// How many may follow one another with no new checkpoint between them.
  std::int64_t restarts = 0;
  /// See JobWatch.
  Seconds silence;
  /// `run.time_limit`, which holds for all tries together; 0 is none.
  Seconds time_limit;
  /// Keeps the count for the supervisor that follows a requeue. Empty keeps none.
  Path tally_file;
};

/// None before the first restart in a row, then from 2 s up to five minutes.
Seconds pause_before_restart(std::int64_t failures_in_a_row);

class Supervisor {
 public:
  /// RUN/logs must exist.
  Supervisor(FileSystem& fs, Supervision supervision, const std::atomic<bool>& asked_to_leave);

  /// Makes one try. The last words of `job` must be the arguments of `troupe train`.
  JobEnding run(Invocation job);

  /// Counts and reports a failure, and returns whether another try is allowed.
  bool count_failure(const JobEnding& failure);
  /// Pauses after a failure. Returns false if there is no time left, or a signal asks to leave.
  bool await_restart();
  /// Tells consoles that the job has gone back into the queue, however its last try ended.
  void note_requeue() const;

  /// Whether the supervisor before this one died during a try, with no signal to warn it.
  [[nodiscard]] bool last_try_vanished() const { return tally_.trying; }
  /// Whether the last try left a newer checkpoint than any before it.
  [[nodiscard]] bool advanced() const { return advanced_; }
  [[nodiscard]] std::int64_t failures_in_a_row() const { return tally_.failures; }
  /// The host that the last two failures in a row have both blamed, or an empty name.
  [[nodiscard]] const std::string& host_to_avoid() const { return host_to_avoid_; }

 private:
  struct Tally {
    /// With `tries`, it lets a job take the run's folder from an earlier try without waiting.
    std::uint32_t launch = 0;
    std::uint32_t tries = 0;
    std::int64_t failures = 0;
    std::int64_t newest_step = -1;
    bool trying = false;
  };

  void look_for_progress();
  void keep_tally(bool trying);
  [[nodiscard]] std::optional<Seconds> time_left() const;

  FileSystem& fs_;
  Supervision supervision_;
  const std::atomic<bool>& asked_to_leave_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  Presence presence_{fs_, supervision_.run};
  Tally tally_;
  bool has_tried_ = false;
  bool advanced_ = false;
  std::string last_blamed_;
  std::string host_to_avoid_;
};

}  // namespace troupe::launcher
