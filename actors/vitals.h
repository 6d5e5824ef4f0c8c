#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <deque>
#include <memory>
#include <mutex>

#include "actors/policy.h"
#include "checkpoint/shard.h"
#include "messages/wire.h"

namespace troupe::actors {

/// What a rank's heartbeats say. The Worker and the ShardWriter post it here, because they cannot
/// answer a message in the middle of their work. Any thread may call anything.
class Vitals {
 public:
  /// Call it on the Worker's thread.
  explicit Vitals(int rank);

  void enter(messages::Phase phase, std::int64_t step);
  /// Around each wait of the Worker's for other ranks.
  void set_waiting(bool is_waiting);
  /// A wait of the device's in this step, which the Worker's own thread did not see as one.
  void add_device_wait(Seconds wait);
  void end_step(double milliseconds);
  void hold_on_device(std::int64_t bytes);
  void follow(std::shared_ptr<const checkpoint::SaveProgress> save);

  /// Call it once an `interval`. A stall is counted in these calls, for the reason that Vigil
  /// gives.
  [[nodiscard]] messages::Heartbeat heartbeat(Seconds interval);

 private:
  using Clock = std::chrono::steady_clock;

  /// What the process has used so far.
  struct Usage {
    Seconds worker{};
    Seconds all_threads{};
    std::int64_t disk_reads = 0;
    std::int64_t peak_bytes = 0;
  };

  [[nodiscard]] Usage usage() const;
  void note_move();

  std::mutex mutex_;
  messages::Heartbeat beat_;
  std::shared_ptr<const checkpoint::SaveProgress> save_;

  clockid_t worker_clock_{};
  Usage last_usage_;
  bool has_moved_ = true;
  Clock::time_point last_move_ = Clock::now();
  /// Of the step under way: all its time in Phase::kTraining, and the part that is no wait.
  Seconds step_time_{};
  Seconds work_time_{};
  std::deque<double> recent_work_ms_;
};

}  // namespace troupe::actors
