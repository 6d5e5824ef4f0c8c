// A learner's state in the terms that checkpoints use.
#pragma once

#include <vector>

#include "checkpoint/state.h"
#include "compute/learner.h"

namespace troupe::training {

/// The whole state, which is the same on all ranks.
checkpoint::StateLayout layout_of(const compute::Learner& learner, bool with_optimizer);

/// This rank's share of it, with the optimizer's. The pieces point into the live state, in device
/// memory.
std::vector<checkpoint::Piece> pieces_of(const compute::Learner& learner);

}  // namespace troupe::training
