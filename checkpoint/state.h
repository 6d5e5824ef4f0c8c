// What a training run saves, described without devices or ranks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace troupe::checkpoint {

/// An fp32 tensor, with at least one axis, that the optimizer keeps for a variable.
struct Slot {
  std::string name;
  Shape shape;
};

/// One fp32 parameter of the model, with at least one axis.
struct Variable {
  /// With "/" between its parts, such as "blocks/0/qkv/weight".
  std::string path;
  Shape shape;
  /// Other paths to the same weights.
  std::vector<std::string> aliases;
  /// Its own slots, beside those that the layout gives every variable.
  std::vector<Slot> slots;
};

/// The whole state, whichever ranks own it. The same on all ranks.
struct StateLayout {
  std::vector<Variable> variables;
  /// What the optimizer keeps for each variable, in that variable's shape.
  std::vector<std::string> slots;
};

/// A run of the first axis of one variable, or of one of its slots.
struct Piece {
  /// A `Variable::path`.
  std::string variable;
  /// Empty for the weights.
  std::string slot;
  Range rows;
  /// Dense floats, in host memory unless the call that takes the piece is given a way to copy them.
  void* values = nullptr;
  /// Only a restore also takes bf16, to which it rounds.
  DType dtype = DType::kFloat32;
};

}  // namespace troupe::checkpoint
