#include "training/state_pieces.h"

namespace troupe::training {

checkpoint::StateLayout layout_of(const compute::Learner& learner, bool with_optimizer) {
  checkpoint::StateLayout layout;
  for (const compute::ParameterSpec* parameter : learner.parameters()) {
    layout.variables.push_back({parameter->name, parameter->shape, parameter->aliases});
    if (!with_optimizer) continue;
    for (const compute::SlotSpec& slot : learner.slots(*parameter)) {
      layout.variables.back().slots.push_back({slot.name, slot.shape});
    }
  }
  return layout;
}

std::vector<checkpoint::Piece> pieces_of(const compute::Learner& learner) {
  std::vector<checkpoint::Piece> pieces;
  for (const compute::StatePiece& piece : learner.state()) {
    pieces.push_back({piece.parameter->name, piece.slot, piece.rows, piece.values});
  }
  return pieces;
}

}  // namespace troupe::training
