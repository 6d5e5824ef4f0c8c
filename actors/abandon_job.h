// How a job ends when its ranks can no longer leave together, and who is told why.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "core/exit_code.h"
#include "core/file_system.h"

namespace troupe::actors {

struct JobEnding {
  std::string reason;
  ExitCode code = ExitCode::kFailure;
  /// The host at fault, if it is known.
  std::string host;
};

/// If TROUPE_ENDING_FILE names a file that is not there yet, makes it appear with the exit code,
/// the host and the reason, each on its own line. So the first rank that knows wins. Never throws.
void tell_supervisor(const JobEnding& ending);

/// Ends this process at once. The others follow, by their launcher's hand or on losing the link.
/// Like any kill, it leaves the run fit to resume.
[[noreturn]] void abandon_job(const JobEnding& ending);

/// Abandons a job, and says so in its run's journal once there is one. Any thread may call it.
class Bailout {
 public:
  /// The journal is left alone once another job has replaced `job`.
  void journal_in(FileSystem& fs, const Path& run, const std::string& job);
  /// The user is told at once, and the supervisor and the journal after `delay`.
  [[noreturn]] void abandon(const JobEnding& ending, std::chrono::duration<double> delay = {});

 private:
  std::mutex mutex_;
  FileSystem* fs_ = nullptr;
  Path run_;
  std::string job_;
};

}  // namespace troupe::actors
