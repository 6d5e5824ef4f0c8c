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

}  // namespace troupe::checkpoint
