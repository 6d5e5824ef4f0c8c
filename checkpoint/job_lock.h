// The lock on a run's folder is the job's own folder inside it. It needs only mkdir, rename and
// listing from the file system, and compares no two hosts' clocks.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "core/file_system.h"

namespace troupe::checkpoint {

class JobLock {
 public:
  /// Waits until every other job in `run` is dead or has been silent for `lease`, then moves their
  /// folders into this job's, which ends their power to commit or delete.
  /// Throws InputError as soon as one of them shows that it is alive.
  ///
  /// A supervisor sets TROUPE_LAUNCH to a random 32-bit number and counts TROUPE_TRY from 0. The
  /// jobs of its earlier tries then count as dead, on whatever host they ran.
  JobLock(FileSystem& fs, const Path& run, std::chrono::milliseconds lease,
          const std::function<void(const std::string&)>& notify);
  /// Removes the job's folder, if nothing is left in it.
  ~JobLock();
  JobLock(const JobLock&) = delete;
  JobLock& operator=(const JobLock&) = delete;

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const Path& folder() const { return folder_; }
  /// As of the last heartbeat.
  [[nodiscard]] bool replaced() const { return replaced_; }

 private:
  void beat();
  void give_up();

  FileSystem& fs_;
  std::string id_;
  Path folder_;
  std::int64_t beats_ = 0;
  std::atomic<bool> replaced_ = false;
  std::jthread heart_;
};

/// Changes for as long as a job in `run` is alive. Empty if no job has left its folder there.
std::string heartbeats_in(FileSystem& fs, const Path& run);

/// Whether a job that is alive holds `run`. For one on another host, it waits for a heartbeat: half
/// a second if there is one, and three times that if not.
bool has_live_job(FileSystem& fs, const Path& run);

}  // namespace troupe::checkpoint
