#pragma once

#include <atomic>
#include <chrono>

namespace troupe::launcher {

/// From now on SIGTERM, SIGINT, SIGUSR1 and SIGHUP ask the job to leave. As it has nothing to save
/// yet, they end the process at once with ExitCode::kPreempted. SIGHUP stays ignored under nohup.
/// A closed pipe or a limit on file size makes the write fail, and no longer kills the process.
void catch_signals();

/// Call it before the first step. Those signals then only set the flag that is returned, except
/// that Ctrl-C pressed again after a second ends the process.
const std::atomic<bool>& defer_signals();
/// That flag.
const std::atomic<bool>& asked_to_leave();

/// Ends the process with a message unless `ranks_have_met` is called within `limit`. Until they are
/// linked no watchdog can, and MPI would wait for ever for a rank that has stopped.
void expect_ranks_within(std::chrono::seconds limit);
void ranks_have_met();

}  // namespace troupe::launcher
