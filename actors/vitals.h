#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "checkpoint/shard.h"
#include "messages/wire.h"

namespace troupe::actors {

/// What a rank's heartbeats say. The Worker and the ShardWriter post it here, because they cannot
/// answer a message in the middle of their work. Any thread may call anything.
class Vitals {
 public:
  explicit Vitals(int rank) : beat_{.rank = rank} {}

  void enter(messages::Phase phase, std::int64_t step) {
    const std::scoped_lock lock(mutex_);
    beat_.phase = phase;
    beat_.step = step;
  }

  void time_step(double milliseconds) {
    const std::scoped_lock lock(mutex_);
    beat_.step_ms = milliseconds;
  }

  void follow(std::shared_ptr<const checkpoint::SaveProgress> save) {
    const std::scoped_lock lock(mutex_);
    if (save_) beat_.save_progress += save_->bytes_written();
    save_ = std::move(save);
  }

  [[nodiscard]] messages::Heartbeat heartbeat() const {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    const std::scoped_lock lock(mutex_);
    messages::Heartbeat beat = beat_;
    if (save_) beat.save_progress += save_->bytes_written();
    beat.peak_bytes = usage.ru_maxrss * 1024;
    return beat;
  }

 private:
  mutable std::mutex mutex_;
  messages::Heartbeat beat_;
  std::shared_ptr<const checkpoint::SaveProgress> save_;
};

}  // namespace troupe::actors
