// How a console learns that a supervisor stands ready to restart a run's job.
#pragma once

#include <optional>

#include "checkpoint/job_lock.h"

namespace troupe::launcher {

/// A heartbeat in RUN/logs, for as long as this lives. It guards nothing, so where the disk refuses
/// it or another supervisor has one, there is none.
class Presence {
 public:
  Presence(FileSystem& fs, const Path& run);
  ~Presence();
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;

 private:
  FileSystem& fs_;
  Path folder_;
  std::optional<checkpoint::JobLock> lock_;
};

/// Whether a process that is alive has a Presence in `run`. From another host it can take 1.5 s.
bool is_supervised(FileSystem& fs, const Path& run);

}  // namespace troupe::launcher
