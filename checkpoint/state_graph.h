// The object graph of a run's state. The root has `model`, whose tree follows the variables' paths,
// `optimizer`, which holds the slots and `iterations`, and `step`.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/object_graph.h"
#include "checkpoint/state.h"

namespace troupe::checkpoint {

inline constexpr const char* kStepKey = "step/.ATTRIBUTES/VARIABLE_VALUE";
inline constexpr const char* kUpdateCountKey = "optimizer/iterations/.ATTRIBUTES/VARIABLE_VALUE";
inline constexpr int kOptimizerNode = 2;

/// The name in the bundle of a variable's weights, or of one of its slots.
std::string tensor_key(std::string_view variable, std::string_view slot = {});

/// Whether a name in any bundle is that of an optimizer's slot.
bool is_slot_key(std::string_view key);

/// Numbers the nodes as TensorFlow would. Throws InputError if two variables share a path, or one
/// lies below another.
ObjectGraph graph_of(const StateLayout& layout);

/// Throws InputError unless the layout has the piece's variable.
const Variable& variable_of(const StateLayout& layout, const Piece& piece);

/// All that the optimizer keeps for one of the layout's variables.
std::vector<Slot> slots_of(const StateLayout& layout, const Variable& variable);

/// The shape of the tensor that `piece` is part of. Throws InputError unless the layout has the
/// piece's variable, slot and rows.
Shape whole_shape(const StateLayout& layout, const Piece& piece);

}  // namespace troupe::checkpoint
