#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "checkpoint/save_attempt.h"
#include "messages/local.h"

namespace troupe::actors {

/// The save in flight with its receipts, and the one that waits for its turn. No more can pile up,
/// because the Workers' next update waits until the pending save has begun.
class SaveQueue {
 public:
  SaveQueue(std::string job, int ranks) : job_(std::move(job)), ranks_(ranks) {}

  void add(messages::SaveRequest request) { pending_ = std::move(request); }
  [[nodiscard]] bool idle() const { return !pending_ && !in_flight_; }
  [[nodiscard]] const std::optional<checkpoint::SaveAttempt>& in_flight() const {
    return in_flight_;
  }

  /// Puts the pending save in flight, if there is one and the way is clear.
  bool start_next();
  /// Returns the commit once, when this completes the receipts of the save in flight.
  /// Receipts of other jobs and attempts, and repeated ones, are ignored.
  std::optional<messages::Commit> count(const checkpoint::ShardReceipt& receipt);
  /// Ends the save in flight, well or badly.
  void finish() { in_flight_.reset(); }

 private:
  std::string job_;
  int ranks_;
  std::optional<messages::SaveRequest> pending_;
  std::optional<checkpoint::SaveAttempt> in_flight_;
  messages::Commit commit_;
  std::map<int, checkpoint::ShardReceipt> receipts_;
};

}  // namespace troupe::actors
