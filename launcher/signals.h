#pragma once

#include <atomic>

namespace troupe::launcher {

/// From now on SIGTERM, SIGINT, SIGUSR1 and SIGHUP ask the job to leave. As it has nothing to save
/// yet, they end the process at once with ExitCode::kPreempted. SIGHUP stays ignored under nohup.
/// A closed pipe or a limit on file size makes the write fail, and no longer kills the process.
void catch_signals();

/// Call it before the first step. Those signals then only set the flag that is returned, except
/// that Ctrl-C pressed again after a second ends the process.
const std::atomic<bool>& defer_signals();

}  // namespace troupe::launcher
