#pragma once

#include <atomic>

namespace troupe::launcher {

/// From now on SIGTERM, SIGINT, SIGUSR1 and SIGHUP only set the flag that is returned, except that
/// Ctrl-C pressed again after a second ends the process at once. SIGHUP stays ignored under nohup.
/// A closed pipe or a limit on file size makes the write fail, and no longer kills the process.
const std::atomic<bool>& catch_signals();

}  // namespace troupe::launcher
