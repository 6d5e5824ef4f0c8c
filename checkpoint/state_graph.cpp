#include "checkpoint/state_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/error.h"

namespace troupe::checkpoint {
namespace {

constexpr std::string_view kSlotMarker = "/.OPTIMIZER_SLOT/";

std::string escape_dots(std::string_view path) {
  std::string escaped;
  for (const char letter : path) escaped.append(letter == '.' ? 2 : 1, letter);
  return escaped;
}

/// Grows a graph path by path, numbering nodes as they come.
class Tree {
 public:
  int add_variable(const std::string& full_name, const std::string& key) {
    graph.nodes.push_back({.attributes = {{kVariableAttribute, full_name, key}}});
    return static_cast<int>(graph.nodes.size()) - 1;
  }

  /// Makes `path` lead from the root to `target`, or to a new inner node.
  void connect(std::string_view path, int target = -1) {
    std::size_t parent = 0;
    for (std::size_t begin = 0; begin <= path.size();) {
      const std::string name(path.substr(begin, path.find('/', begin) - begin));
      begin += name.size() + 1;
      const bool is_leaf = begin > path.size() && target >= 0;
      const std::vector<Edge>& edges = graph.nodes[parent].children;
      const auto edge = std::ranges::find(edges, name, &Edge::name);
      const bool is_new = edge == edges.end();
      if (name.empty() || (is_leaf && !is_new) || !graph.nodes[parent].attributes.empty()) {
        throw InputError(fmt::format("the path '{}' is invalid or collides with another", path));
      }
      int child = is_new ? target : edge->node;
      if (is_new && !is_leaf) {
        child = static_cast<int>(graph.nodes.size());
        graph.nodes.emplace_back();
      }
      if (is_new) graph.nodes[parent].children.push_back({name, child});
      parent = static_cast<std::size_t>(child);
    }
  }

  ObjectGraph graph{{Node{}}};
};

ObjectGraph breadth_first(const ObjectGraph& graph) {
  ObjectGraph sorted;
  std::map<int, int> new_id;
  for (const int id : graph.descendants()) {
    new_id[id] = static_cast<int>(sorted.nodes.size());
    sorted.nodes.push_back(graph.node(id));
  }
  for (Node& node : sorted.nodes) {
    for (Edge& edge : node.children) edge.node = new_id[edge.node];
  }
  return sorted;
}

}  // namespace

std::string tensor_key(std::string_view variable, std::string_view slot) {
  const std::string slot_part =
      slot.empty() ? "" : fmt::format("{}optimizer/{}", kSlotMarker, escape_dots(slot));
  return fmt::format("model/{}{}/.ATTRIBUTES/{}", escape_dots(variable), slot_part,
                     kVariableAttribute);
}

bool is_slot_key(std::string_view key) { return key.find(kSlotMarker) != std::string_view::npos; }

ObjectGraph graph_of(const StateLayout& layout) {
  Tree tree;
  tree.connect("model");
  tree.connect("optimizer/iterations", tree.add_variable("iterations", kUpdateCountKey));
  tree.connect("step", tree.add_variable("step", kStepKey));
  // For each slot's name, the paths of the variables that have it, by their keys.
  std::map<std::string, std::map<std::string, std::string>> holders;
  for (const Variable& variable : layout.variables) {
    for (const Slot& slot : slots_of(layout, variable)) {
      holders[slot.name][tensor_key(variable.path)] = variable.path;
    }
    const int node = tree.add_variable(variable.path, tensor_key(variable.path));
    tree.connect("model/" + variable.path, node);
    for (const std::string& alias : variable.aliases) tree.connect("model/" + alias, node);
  }
  tree.graph = breadth_first(tree.graph);

  const auto reachable = static_cast<int>(tree.graph.nodes.size());
  for (const auto& [slot, path_of_key] : holders) {
    for (int id = 0; id < reachable; ++id) {
      const std::vector<Attribute>& owned = tree.graph.node(id).attributes;
      if (owned.empty() || !path_of_key.contains(owned.front().key)) continue;
      const std::string& path = path_of_key.at(owned.front().key);
      const int node = tree.add_variable(fmt::format("{}/{}", path, slot), tensor_key(path, slot));
      tree.graph.nodes[kOptimizerNode].slots.push_back({id, slot, node});
    }
  }
  for (Node& node : tree.graph.nodes) {
    node.has_values = !node.children.empty() || !node.attributes.empty();
  }
  return std::move(tree.graph);
}

const Variable& variable_of(const StateLayout& layout, const Piece& piece) {
  const auto found = std::ranges::find(layout.variables, piece.variable, &Variable::path);
  if (found == layout.variables.end()) throw InputError("the model has no " + piece.variable);
  return *found;
}

std::vector<Slot> slots_of(const StateLayout& layout, const Variable& variable) {
  std::vector<Slot> slots = variable.slots;
  for (const std::string& name : layout.slots) slots.push_back({name, variable.shape});
  return slots;
}

Shape whole_shape(const StateLayout& layout, const Piece& piece) {
  const Variable& variable = variable_of(layout, piece);
  Shape shape = piece.slot.empty() ? variable.shape : Shape{};
  for (const Slot& slot : slots_of(layout, variable)) {
    if (slot.name == piece.slot) shape = slot.shape;
  }
  if (shape.empty() || piece.rows.begin < 0 || piece.rows.size() < 0 ||
      piece.rows.end > shape.front()) {
    throw InputError(fmt::format("the model has no rows {} to {} of {}", piece.rows.begin,
                                 piece.rows.end, tensor_key(piece.variable, piece.slot)));
  }
  return shape;
}

}  // namespace troupe::checkpoint
