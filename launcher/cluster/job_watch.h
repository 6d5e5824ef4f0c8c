// One try at a job, from its start until none of its processes on this host is left.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "core/exit_code.h"
#include "core/file_system.h"
#include "launcher/cluster/child.h"

namespace troupe::launcher {

// What a job is told about its try.
inline constexpr const char* kEndingFileVariable = "TROUPE_ENDING_FILE";
inline constexpr const char* kLaunchVariable = "TROUPE_LAUNCH";
inline constexpr const char* kTryVariable = "TROUPE_TRY";

struct JobEnding {
  ExitCode code = ExitCode::kFailure;
  /// As it calls itself; empty if the job blamed none.
  std::string host_at_fault;
  std::string reason;
};

struct JobWatch {
  Path run;
  /// A free name in a folder that exists, under which the ranks say why they end.
  Path ending_file;
  /// How long the job may show no heartbeat in `run`: mpirun can deadlock.
  Seconds silence;
  /// Once it is set, the ranks are asked to save and leave, and get as long as they need.
  const std::atomic<bool>& asked_to_leave;
  /// Called once, before they are asked.
  std::function<void()> on_leave;
};

/// Throws InputError if the job's command cannot be started.
JobEnding watch_job(FileSystem& fs, Invocation job, const JobWatch& watch);

}  // namespace troupe::launcher
