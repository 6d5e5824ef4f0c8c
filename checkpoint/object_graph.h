// The objects that a checkpoint's tensors belong to, and TensorFlow's CheckpointView of them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe::checkpoint {

class BundleReader;

/// The scalar string tensor that holds the graph.
inline constexpr const char* kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr const char* kVariableAttribute = "VARIABLE_VALUE";

struct Edge {
  std::string name;
  int node = 0;

  bool operator==(const Edge&) const = default;
};

/// A tensor that a node owns.
struct Attribute {
  std::string name;
  std::string full_name;
  /// Its name in the bundle.
  std::string key;
};

/// What an optimizer keeps for a variable. The slot's own node is nobody's child.
struct SlotEdge {
  int variable = 0;
  std::string name;
  int node = 0;
};

struct Node {
  std::vector<Edge> children;
  std::vector<Attribute> attributes;
  std::vector<SlotEdge> slots;
  /// Whether it, or anything below it, owns a tensor.
  bool has_values = false;
};

struct NodePath {
  int node = 0;
  /// As in "root.model.kernel".
  std::string path;
};

/// A node's id is its position, and 0 is the root. A shared object is one node with several edges
/// to it, and edges may form cycles.
struct ObjectGraph {
  std::vector<Node> nodes;

  [[nodiscard]] const Node& node(int id) const { return nodes.at(static_cast<std::size_t>(id)); }
  [[nodiscard]] const std::vector<Edge>& children(int id) const { return node(id).children; }
  /// The root and all below it, breadth first, each once.
  [[nodiscard]] std::vector<int> descendants() const;
  /// The same, each with the first path that reaches it.
  [[nodiscard]] std::vector<NodePath> paths() const;
};

std::string encode_graph(const ObjectGraph& graph);

/// Throws InputError if the bundle has no graph or one past the limits, and DamageError if it is
/// invalid.
ObjectGraph read_graph(const BundleReader& bundle);

struct NodePair {
  int saved = 0;
  int live = 0;

  bool operator==(const NodePair&) const = default;
};

struct GraphMatch {
  /// Breadth first.
  std::vector<NodePair> pairs;
  /// One for each edge by which a saved node that is already matched leads to another live node.
  std::vector<std::string> warnings;
};

/// Pairs the nodes that the same edge names reach. Types and shapes play no part.
GraphMatch match(const ObjectGraph& saved, const ObjectGraph& live);

struct GraphDiff {
  GraphMatch match;
  /// In the order of `descendants`.
  std::vector<NodePath> only_in_saved;
  std::vector<NodePath> only_in_live;
};

GraphDiff diff(const ObjectGraph& saved, const ObjectGraph& live);

}  // namespace troupe::checkpoint
