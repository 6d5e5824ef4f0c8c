#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::compute {

struct RankPlace {
  int rank = 0;
  int size = 1;
  /// Among the ranks on this host.
  int local_rank = 0;
  int local_size = 1;
};

struct TransferCounts {
  std::int64_t sends = 0;
  std::int64_t receives = 0;

  bool operator==(const TransferCounts&) const = default;
};

/// Moves host memory between the ranks of a job. One thread at a time may use it, except that
/// in a job on several hosts a second one may start transfers and call `unfinished(false)`.
class Communicator {
 public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual RankPlace place() const = 0;

  // These block, and all ranks must call them in the same order.

  /// Every rank's bytes, by rank. Their lengths may differ.
  virtual std::vector<std::string> all_gather(std::string_view bytes) = 0;
  /// Rank 0's bytes.
  virtual std::string broadcast(std::string_view bytes) = 0;
  /// Replaces each value with its sum over the ranks, with the same bits on all of them.
  virtual void sum(std::span<double> values) = 0;

  // These start a transfer of any size. Transfers between two ranks pair up in the order in which
  // they were started, and the memory is in use until `unfinished` no longer counts it.

  virtual void send(std::span<const std::byte> bytes, int to) = 0;
  virtual void receive(std::span<std::byte> bytes, int from) = 0;
  /// Advances the transfers, and counts those of each kind from the oldest unfinished one on. With
  /// `block`, it may wait until a count has fallen.
  virtual TransferCounts unfinished(bool block) = 0;

  /// A device whose collectives run elsewhere tells how long its work stood waiting for them, so
  /// that this rank is not taken for a slow one.
  virtual void note_device_wait(double /*seconds*/) {}

  /// Until all transfers are done.
  void wait() {
    while (unfinished(/*block=*/true) != TransferCounts{}) {
    }
  }
};

}  // namespace troupe::compute
