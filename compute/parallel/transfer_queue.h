#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// Moves pieces of memory between ranks, in the order in which they were asked for. Only a few
/// receives are open at a time, so what is needed first arrives first, and pieces that are consumed
/// on arrival take little memory. One thread at a time may use it.
class TransferQueue {
 public:
  struct Limits {
    std::size_t piece_bytes = 0;
    std::size_t open_receives = 0;
    /// At least one for each peer, or ranks could wait for each other for ever.
    std::size_t open_sends = 0;
  };
  using Consumer = std::function<void(const std::byte*)>;

  TransferQueue(Communicator& communicator, const Limits& limits)
      : communicator_(communicator), limits_(limits) {}

  // A piece is at most `piece_bytes` long. Both sides skip an empty one.

  void send(std::span<const std::byte> piece, int to);
  void receive(std::span<std::byte> piece, int from);
  /// Receives into memory of the queue's, and shows it to `consumer` after all earlier pieces.
  void consume(std::size_t bytes, int from, Consumer consumer);

  /// Stands for all transfers so far.
  [[nodiscard]] TransferCounts asked() const { return asked_; }
  [[nodiscard]] bool is_idle() const { return finished_ == asked_; }

  /// Does what can be done without waiting.
  void advance();
  void wait_for(const TransferCounts& transfers);

 private:
  struct Receive {
    std::byte* to = nullptr;
    std::size_t bytes = 0;
    int from = 0;
    Consumer consumer;
  };

  struct Send {
    std::span<const std::byte> piece;
    int to = 0;
  };

  void start_sends();
  /// Tells whether a transfer has finished.
  bool step(bool block);
  std::byte* landing_place(std::int64_t receive);

  Communicator& communicator_;
  Limits limits_;
  TransferCounts asked_;
  TransferCounts finished_;
  /// Those that have not been started.
  std::deque<Send> sends_;
  /// The unfinished ones, of which the first `open_` have been started.
  std::deque<Receive> receives_;
  std::int64_t open_ = 0;
  std::vector<std::byte> landing_;
};

}  // namespace troupe::compute
