#include "checkpoint/restore.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/state_graph.h"
#include "core/error.h"
#include "core/printable.h"

namespace troupe::checkpoint {
namespace {

/// The key of a node's value, or nothing if it is not a variable.
std::string value_key(const Node& node) {
  const auto found = std::ranges::find(node.attributes, kVariableAttribute, &Attribute::name);
  return found == node.attributes.end() ? "" : found->key;
}

/// Finds the saved tensor for each of a layout's, through the two object graphs.
class Matcher {
 public:
  Matcher(const BundleReader& bundle, const StateLayout& layout)
      : bundle_(bundle), saved_(read_graph(bundle)), live_(graph_of(layout)) {
    const GraphDiff graphs = diff(saved_, live_);
    report.warnings = graphs.match.warnings;
    pair_up(graphs.match.pairs);
    std::set<std::string> slot_names;
    for (const Variable& variable : layout.variables) {
      const std::vector<Slot> slots = slots_of(layout, variable);
      for (const Slot& slot : slots) slot_names.insert(slot.name);
      match_variable(variable, slots);
    }
    for (const NodePath& item : graphs.only_in_saved) {
      if (item.path.starts_with("root.model.") && !value_key(saved_.node(item.node)).empty()) {
        report.extra.push_back(item.path);
      }
    }
    if (!slot_names.empty()) find_extra_slots(slot_names);
  }

  StateDiff report;
  /// The saved key for each key of the layout.
  std::map<std::string, std::string> sources;

 private:
  void pair_up(const std::vector<NodePair>& pairs) {
    for (const NodePair& pair : pairs) {
      if (pair.live == kOptimizerNode) {
        for (const SlotEdge& slot : saved_.node(pair.saved).slots) {
          saved_slots_[{slot.variable, slot.name}] = value_key(saved_.node(slot.node));
        }
      }
      const std::string key = value_key(live_.node(pair.live));
      const std::string saved_key = value_key(saved_.node(pair.saved));
      if (key.empty() || saved_key.empty()) continue;
      const auto [known, is_new] = saved_nodes_.try_emplace(key, pair.saved);
      if (is_new) continue;
      // Tied here but not there. The variable's own path wins over an alias.
      std::string unused = saved_key;
      if (saved_key == key)
        unused = value_key(saved_.node(std::exchange(known->second, pair.saved)));
      report.warnings.push_back(fmt::format("{} is not used: the model ties it to {}", unused,
                                            value_key(saved_.node(known->second))));
    }
  }

  void match_variable(const Variable& variable, const std::vector<Slot>& slots) {
    const auto node = saved_nodes_.find(tensor_key(variable.path));
    if (node == saved_nodes_.end()) {
      report.missing.push_back(variable.path);
      return;
    }
    if (!match_tensor(variable, "", variable.shape, value_key(saved_.node(node->second)))) return;
    for (const Slot& slot : slots) {
      match_tensor(variable, slot.name, slot.shape, saved_slots_[{node->second, slot.name}]);
    }
  }

  bool match_tensor(const Variable& variable, const std::string& slot, const Shape& shape,
                    const std::string& key) {
    const std::string label = slot.empty()
                                  ? variable.path
                                  : fmt::format("the optimizer's {} for {}", slot, variable.path);
    if (!bundle_.contains(key)) {
      report.missing.push_back(label);
      return false;
    }
    const Entry& entry = bundle_.entry(key);
    if (entry.dtype != DType::kFloat32 || entry.shape != shape) {
      report.reshaped.push_back(fmt::format("{} is {} {} there and float32 {} here", label,
                                            name_of(entry.dtype), troupe::to_string(entry.shape),
                                            troupe::to_string(shape)));
      return false;
    }
    sources[tensor_key(variable.path, slot)] = key;
    return true;
  }

  void find_extra_slots(const std::set<std::string>& wanted) {
    std::set<std::string> names;
    for (const auto& [place, key] : saved_slots_) names.insert(place.second);
    for (const std::string& name : wanted) names.erase(name);
    for (const std::string& name : names) report.extra.push_back("the optimizer's " + name);
  }

  const BundleReader& bundle_;
  ObjectGraph saved_;
  ObjectGraph live_;
  /// By the key of the live variable.
  std::map<std::string, int> saved_nodes_;
  /// Keys, by saved variable and slot name.
  std::map<std::pair<int, std::string>, std::string> saved_slots_;
};

void describe_all(std::string& text, std::string_view label,
                  const std::vector<std::string>& items) {
  for (const std::string& item : items) {
    text += fmt::format("{}  {}: {}", text.empty() ? "" : "\n", label, printable_line(item));
  }
}

}  // namespace

bool StateDiff::empty() const {
  return missing.empty() && reshaped.empty() && extra.empty() && warnings.empty();
}

std::string StateDiff::describe() const {
  std::string text;
  describe_all(text, "missing from the checkpoint", missing);
  describe_all(text, "of another shape or type", reshaped);
  describe_all(text, "only in the checkpoint", extra);
  describe_all(text, "warning", warnings);
  return text;
}

StateDiff restore_state(FileSystem& fs, const RestoreRequest& request) {
  const BundleReader bundle(fs, request.prefix);
  const Matcher matcher(bundle, request.layout);
  if (!matcher.report.missing.empty() || !matcher.report.reshaped.empty()) {
    throw InputError(fmt::format("{} does not fit this model:\n{}", request.prefix.string(),
                                 matcher.report.describe()));
  }
  // Nothing needs the counters here, but damage to any byte should be found.
  for (const char* key : {kStepKey, kUpdateCountKey}) {
    if (bundle.contains(key)) std::ignore = bundle.read(key);
  }
  std::vector<ReadTarget> targets;
  for (const Piece& piece : request.pieces) {
    const Slice rows = row_slice(whole_shape(request.layout, piece), piece.rows);
    targets.push_back({matcher.sources.at(tensor_key(piece.variable, piece.slot)), rows,
                       piece.values, piece.dtype == DType::kBfloat16});
  }
  bundle.read_into(targets, request.threads, request.upload);
  return matcher.report;
}

}  // namespace troupe::checkpoint
