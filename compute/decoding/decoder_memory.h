#pragma once

#include <cstdint>

#include "compute/arena.h"

namespace troupe::compute {

/// What a decoder's ops keep from one pass of generation to the next. Every pass makes the same
/// calls in the same order, which is how each call finds its own part.
class DecoderMemory {
 public:
  virtual ~DecoderMemory() = default;

  /// The tokens that each sequence has had in earlier passes.
  [[nodiscard]] virtual std::int64_t past() const = 0;
  /// Stores this pass's keys and values, and points `args` at all of them so far.
  virtual void extend(AttentionArgs& args) = 0;
  /// For what depends on the source alone. Absent until the caller fills it.
  virtual Buffer& source_slot() = 0;
  /// For a matrix with a row per sequence, which follows its sequence when beams fork. Absent until
  /// the caller fills it.
  virtual Buffer& state_slot() = 0;
};

}  // namespace troupe::compute
