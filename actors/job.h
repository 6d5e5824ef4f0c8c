#pragma once

#include <atomic>
#include <chrono>

#include "core/exit_code.h"
#include "training/run.h"

namespace troupe::actors {

struct JobOptions {
  /// Once it is set on any one rank, all save the same step and leave.
  const std::atomic<bool>& asked_to_leave;
  /// Where `run.time_limit` counts from.
  std::chrono::steady_clock::time_point launch_time = std::chrono::steady_clock::now();
};

/// Starts this rank's actors and trains on the calling thread, until the run ends or the job has to
/// leave. All ranks call it together and get the same code, whose reason rank 0 has then logged.
///
/// Throws training::JobError if the ranks cannot be linked. Ends the process if one is lost.
ExitCode run_job(const training::Run& run, const JobOptions& options);

}  // namespace troupe::actors
