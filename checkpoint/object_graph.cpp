#include "checkpoint/object_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string_view>

#include "checkpoint/bundle/reader.h"
#include "core/error.h"
#include "core/proto/tensorflow.pb.h"

namespace troupe::checkpoint {
namespace {

constexpr std::int64_t kMaxGraphMib = 32;
constexpr std::size_t kMaxPathBytes = 4096;
constexpr std::size_t kMaxPathsMib = 64;

/// A path repeats the names above it, so a small graph could spell out gigabytes.
void check_path_sizes(const ObjectGraph& graph, const std::string& subject) {
  std::map<int, std::size_t> sizes{{0, 0}};
  std::size_t total = 0;
  for (std::deque<int> waiting{0}; !waiting.empty(); waiting.pop_front()) {
    for (const Edge& edge : graph.children(waiting.front())) {
      const std::size_t size = sizes[waiting.front()] + 1 + edge.name.size();
      const auto [first, is_new] = sizes.try_emplace(edge.node, size);
      if (is_new) waiting.push_back(edge.node);
      total += std::max(size, first->second);
      if (size <= kMaxPathBytes && total <= kMaxPathsMib << 20U) continue;
      throw InputError(fmt::format("{} has paths over the limit of {} bytes each or {} MiB in all",
                                   subject, kMaxPathBytes, kMaxPathsMib));
    }
  }
}

std::vector<NodePath> paths_without(const ObjectGraph& graph, const std::vector<NodePair>& pairs,
                                    int NodePair::* side) {
  std::set<int> matched;
  for (const NodePair& pair : pairs) matched.insert(pair.*side);
  std::vector<NodePath> rest = graph.paths();
  std::erase_if(rest, [&](const NodePath& item) { return matched.contains(item.node); });
  return rest;
}

}  // namespace

std::vector<int> ObjectGraph::descendants() const {
  std::vector<int> ids;
  for (const NodePath& item : paths()) ids.push_back(item.node);
  return ids;
}

std::vector<NodePath> ObjectGraph::paths() const {
  std::vector<NodePath> found{{0, "root"}};
  std::set<int> seen{0};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const Edge& edge : children(found[next].node)) {
      if (!seen.insert(edge.node).second) continue;
      found.push_back({edge.node, found[next].path + "." + edge.name});
    }
  }
  return found;
}

std::string encode_graph(const ObjectGraph& graph) {
  proto::ObjectGraph message;
  for (const Node& node : graph.nodes) {
    proto::ObjectGraph::Node& stored = *message.add_nodes();
    for (const Edge& edge : node.children) {
      proto::ObjectGraph::Child& child = *stored.add_children();
      child.set_node_id(edge.node);
      child.set_local_name(edge.name);
    }
    for (const Attribute& attribute : node.attributes) {
      proto::ObjectGraph::Attribute& tensor = *stored.add_attributes();
      tensor.set_name(attribute.name);
      tensor.set_full_name(attribute.full_name);
      tensor.set_checkpoint_key(attribute.key);
    }
    for (const SlotEdge& edge : node.slots) {
      proto::ObjectGraph::Slot& slot = *stored.add_slot_variables();
      slot.set_original_variable_node_id(edge.variable);
      slot.set_slot_name(edge.name);
      slot.set_slot_variable_node_id(edge.node);
    }
    stored.mutable_has_checkpoint_values()->set_value(node.has_values);
  }
  return message.SerializeAsString();
}

ObjectGraph read_graph(const BundleReader& bundle) {
  if (!bundle.contains(kObjectGraphKey)) {
    throw InputError(bundle.prefix().string() +
                     " has no object graph: it holds only named tensors");
  }
  const std::string subject = "the object graph of " + bundle.prefix().string();
  const std::string invalid = subject + " is invalid";
  const Entry& entry = bundle.entry(kObjectGraphKey);
  if (!entry.shape.empty() || !entry.slices.empty()) throw DamageError(invalid);
  if (entry.size > kMaxGraphMib << 20) {
    throw InputError(fmt::format("{} is over the limit of {} MiB", subject, kMaxGraphMib));
  }
  const HostTensor tensor = bundle.read(kObjectGraphKey);
  proto::ObjectGraph message;
  if (tensor.strings.size() != 1 || !message.ParseFromString(tensor.strings.front()) ||
      message.nodes().empty()) {
    throw DamageError(invalid);
  }
  const auto checked = [&](int id) {
    if (id < 0 || id >= message.nodes_size()) throw DamageError(invalid);
    return id;
  };

  ObjectGraph graph;
  for (const auto& stored : message.nodes()) {
    Node& node = graph.nodes.emplace_back();
    for (const auto& child : stored.children()) {
      node.children.push_back({child.local_name(), checked(child.node_id())});
    }
    for (const auto& owned : stored.attributes()) {
      node.attributes.push_back({owned.name(), owned.full_name(), owned.checkpoint_key()});
    }
    for (const auto& slot : stored.slot_variables()) {
      node.slots.push_back({checked(slot.original_variable_node_id()), slot.slot_name(),
                            checked(slot.slot_variable_node_id())});
    }
    node.has_values = stored.has_checkpoint_values().value();
  }
  check_path_sizes(graph, subject);
  return graph;
}

GraphMatch match(const ObjectGraph& saved, const ObjectGraph& live) {
  std::map<int, std::string> live_paths;
  for (NodePath& item : live.paths()) live_paths[item.node] = std::move(item.path);

  // The pairs are also the queue. A saved node's position in it tells whether its turn is over.
  GraphMatch result{{{0, 0}}};
  std::map<int, std::size_t> position{{0, 0}};
  for (std::size_t turn = 0; turn < result.pairs.size(); ++turn) {
    const NodePair pair = result.pairs[turn];
    std::map<std::string_view, int> twins;
    for (const Edge& edge : live.children(pair.live)) twins.try_emplace(edge.name, edge.node);
    for (const Edge& edge : saved.children(pair.saved)) {
      const auto twin = twins.find(edge.name);
      if (edge.node == 0 || twin == twins.end()) continue;
      const auto [known, is_new] = position.try_emplace(edge.node, result.pairs.size());
      if (is_new) result.pairs.push_back({edge.node, twin->second});
      const int first = result.pairs[known->second].live;
      if (known->second >= turn && first != twin->second) {
        result.warnings.push_back(fmt::format(
            "Inconsistent references when matching the checkpoint into this object graph. {} and "
            "{} are one object in the checkpoint, and only the first is matched.",
            live_paths[first], live_paths[twin->second]));
      }
    }
  }
  return result;
}

GraphDiff diff(const ObjectGraph& saved, const ObjectGraph& live) {
  GraphDiff result{match(saved, live)};
  result.only_in_saved = paths_without(saved, result.match.pairs, &NodePair::saved);
  result.only_in_live = paths_without(live, result.match.pairs, &NodePair::live);
  return result;
}

}  // namespace troupe::checkpoint
