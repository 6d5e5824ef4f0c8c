#pragma once

#include <cstdint>

#include "compute/learner.h"

namespace troupe::training {

/// What one rank adds to an all-reduce, or the sum over all ranks. Every rank sees the same sum at
/// the same point, which is how they come to act together.
struct Ballot {
  /// A signal has asked the rank to leave.
  std::int64_t signalled = 0;
  /// The rank could not read its part of a batch.
  std::int64_t bad_data = 0;
  /// An update has left a NaN or an infinity in the rank's state.
  std::int64_t non_finite_state = 0;
  /// A save still needs the rank's state as it is.
  std::int64_t state_held = 0;
  /// Rank 0 alone fills this in: how many of the coordinator's orders it has to pass on.
  std::int64_t orders = 0;

  [[nodiscard]] compute::Votes to_votes() const {
    const auto vote = [](std::int64_t count) { return static_cast<double>(count); };
    return {vote(signalled), vote(bad_data), vote(non_finite_state), vote(state_held),
            vote(orders)};
  }

  static Ballot from_votes(const compute::Votes& votes) {
    const auto count = [&](std::size_t index) { return static_cast<std::int64_t>(votes[index]); };
    return {count(0), count(1), count(2), count(3), count(4)};
  }
};

}  // namespace troupe::training
