#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "compute/decoding/decoder_memory.h"
#include "core/shape.h"

namespace troupe::compute {

/// Whole numbers in device memory.
class DeviceIntegers {
 public:
  DeviceIntegers() = default;
  DeviceIntegers(Backend& backend, Arena& arena, std::span<const std::int32_t> values);

  /// Without an order, which only backward reads.
  [[nodiscard]] Indices indices() const { return {data(), nullptr, memory_.cols}; }
  /// For values that are the offsets of segments.
  [[nodiscard]] Segments segments() const { return {data(), memory_.cols - 1, longest_step_}; }

 private:
  [[nodiscard]] const std::int32_t* data() const { return memory_.as<const std::int32_t>(); }

  Buffer memory_;
  std::int64_t longest_step_ = 0;
};

/// The keys, values and states of sequences that are decoded together.
///
/// The sequences share one clock: a shorter prompt starts later, so that all end at the same time
/// and one copy stores a new token of each. A sequence has a run of rows with one for each time.
/// To attention, the unused rows between two sequences are a segment that has no queries.
class DecoderCache final : public DecoderMemory {
 public:
  /// `starts` holds the time of each sequence's first token. No pass goes beyond `last_end`.
  DecoderCache(Backend& backend, Arena& arena, std::vector<std::int64_t> starts,
               std::int64_t last_end);

  /// Starts a pass over the tokens from the last pass's end up to the time `end`.
  void begin_pass(std::int64_t end);
  /// The positions of a sequence's tokens in this pass. Empty if it has not started yet.
  [[nodiscard]] Range positions(std::int64_t sequence) const;
  [[nodiscard]] std::int64_t end() const { return times_.end; }

  /// Between passes: sequence i becomes a copy of the one that was `parents[i]`.
  void select(std::span<const std::int32_t> parents);

  [[nodiscard]] std::int64_t past() const override { return times_.begin; }
  void extend(AttentionArgs& args) override;
  Buffer& source_slot() override { return sources_.next(); }
  Buffer& state_slot() override { return states_.next(); }

 private:
  struct Slots {
    Buffer& next();

    std::deque<Buffer> buffers;
    std::size_t used = 0;
  };

  [[nodiscard]] std::int64_t sequences() const { return std::ssize(starts_); }
  /// Adds this pass's rows to the next history. Returns all rows from the first token to the last.
  Matrix append(const Matrix& fresh);

  Backend& backend_;
  Arena& arena_;
  std::vector<std::int64_t> starts_;
  std::int64_t last_end_;
  /// Of this pass.
  Range times_;
  /// The times that a history has room for.
  std::int64_t capacity_ = 0;
  DeviceIntegers query_offsets_;
  DeviceIntegers key_offsets_;
  /// Each layer's keys and values, as [sequences, capacity * width].
  Slots histories_;
  Slots sources_;
  Slots states_;
};

}  // namespace troupe::compute
