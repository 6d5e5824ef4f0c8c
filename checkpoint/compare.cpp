#include "checkpoint/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "checkpoint/object_graph.h"

namespace troupe::checkpoint {
namespace {

/// For a tensor of the first bundle, its counterpart in the second.
using Partners = std::map<std::string, std::string>;

void pair_attributes(const Node& first, const Node& second, Partners& partners) {
  for (const Attribute& attribute : first.attributes) {
    const auto twin = std::ranges::find(second.attributes, attribute.name, &Attribute::name);
    if (twin != second.attributes.end()) partners[attribute.key] = twin->key;
  }
}

Partners compare_graphs(const ObjectGraph& first, const ObjectGraph& second, Comparison& result) {
  const GraphDiff graphs = diff(first, second);
  result.warnings = graphs.match.warnings;
  for (const NodePath& item : graphs.only_in_saved) result.only_in_first.push_back(item.path);
  for (const NodePath& item : graphs.only_in_live) result.only_in_second.push_back(item.path);
  std::map<int, int> twin_of;
  for (const NodePair& pair : graphs.match.pairs) twin_of[pair.saved] = pair.live;

  Partners partners;
  for (const NodePath& item : first.paths()) {
    if (!twin_of.contains(item.node)) continue;
    result.matched.push_back(item.path);
    const Node& node = first.node(item.node);
    const Node& twin = second.node(twin_of[item.node]);
    pair_attributes(node, twin, partners);
    std::map<std::pair<int, std::string>, int> twin_slots;
    for (const SlotEdge& slot : twin.slots) twin_slots[{slot.variable, slot.name}] = slot.node;
    for (const SlotEdge& slot : node.slots) {
      if (!twin_of.contains(slot.variable)) continue;
      const auto found = twin_slots.find({twin_of[slot.variable], slot.name});
      if (found == twin_slots.end()) continue;
      pair_attributes(first.node(slot.node), second.node(found->second), partners);
    }
  }
  return partners;
}

/// The usual case, in a loop that vectorizes. Returns false, and sets nothing, unless all is
/// finite.
bool measure_finite_floats(const TensorView& first, const TensorView& second,
                           TensorChange& change) {
  if (first.dtype != DType::kFloat32) return false;
  const auto* before = reinterpret_cast<const float*>(first.bytes.data());
  const auto* after = reinterpret_cast<const float*>(second.bytes.data());
  double squares = 0;
  double squared_differences = 0;
  double largest = 0;
  std::int64_t changed = 0;
#pragma omp simd reduction(+ : squares, squared_differences, changed) reduction(max : largest)
  for (std::int64_t i = 0; i < change.elements; ++i) {
    const double value = before[i];
    const double difference = std::abs(after[i] - value);
    changed +=
        std::bit_cast<std::int32_t>(before[i]) != std::bit_cast<std::int32_t>(after[i]) ? 1 : 0;
    squares += value * value;
    squared_differences += difference * difference;
    largest = std::max(largest, difference);
  }
  if (!std::isfinite(squared_differences)) return false;
  change.changed_elements = changed;
  change.largest = largest;
  change.relative = squared_differences == 0 ? 0 : std::sqrt(squared_differences / squares);
  return true;
}

void measure_numbers(const TensorView& first, const TensorView& second, TensorChange& change) {
  if (measure_finite_floats(first, second, change)) return;
  const std::size_t size = size_of(first.dtype);
  const std::int64_t parts = first.number_count() / change.elements;
  double squares = 0;
  double squared_differences = 0;
  for (std::int64_t element = 0; element < change.elements; ++element) {
    const std::size_t offset = static_cast<std::size_t>(element) * size;
    const bool differs = std::memcmp(&first.bytes[offset], &second.bytes[offset], size) != 0;
    change.changed_elements += differs ? 1 : 0;
    for (std::int64_t index = element * parts; index < (element + 1) * parts; ++index) {
      const double value = first.number(index);
      if (std::isfinite(value)) squares += value * value;
      if (!differs) continue;
      const double difference = std::abs(second.number(index) - value);
      squared_differences += difference * difference;
      if (difference > change.largest || std::isnan(difference)) change.largest = difference;
    }
  }
  change.relative = squared_differences == 0 ? 0 : std::sqrt(squared_differences / squares);
}

/// As `==`, which would compare the bytes one by one.
bool are_same(const HostTensor& first, const HostTensor& second) {
  return first.dtype == second.dtype && first.shape == second.shape &&
         first.strings == second.strings &&
         (first.bytes.empty() ||
          std::memcmp(first.bytes.data(), second.bytes.data(), first.bytes.size()) == 0);
}

TensorChange measure(const std::string& name, const HostTensor& first, const HostTensor& second) {
  TensorChange change{name};
  if (first.dtype != second.dtype || first.shape != second.shape) {
    change.form =
        fmt::format("{} {} to {} {}", name_of(first.dtype), troupe::to_string(first.shape),
                    name_of(second.dtype), troupe::to_string(second.shape));
    return change;
  }
  change.elements = element_count(first.shape);
  if (size_of(first.dtype) != 0) measure_numbers(first.view(), second.view(), change);
  for (std::size_t index = 0; index < first.strings.size(); ++index) {
    change.changed_elements += first.strings[index] != second.strings[index] ? 1 : 0;
  }
  return change;
}

}  // namespace

Comparison compare(const BundleReader& first, const BundleReader& second) {
  Comparison result;
  const bool have_graphs = first.contains(kObjectGraphKey) && second.contains(kObjectGraphKey);
  Partners partners;
  if (have_graphs) partners = compare_graphs(read_graph(first), read_graph(second), result);

  std::set<std::string> paired;
  for (const std::string& name : first.names()) {
    const std::string partner = partners.contains(name) ? partners[name] : name;
    if (!second.contains(partner)) {
      result.tensors_only_in_first.push_back(name);
      continue;
    }
    paired.insert(partner);
    if (name == kObjectGraphKey) continue;
    if (!have_graphs) result.matched.push_back(name);
    const HostTensor before = first.read(name);
    const HostTensor after = second.read(partner);
    if (are_same(before, after)) {
      ++result.unchanged;
    } else {
      result.changed.push_back(measure(name, before, after));
    }
  }
  for (const std::string& name : second.names()) {
    if (!paired.contains(name)) result.tensors_only_in_second.push_back(name);
  }
  if (!have_graphs) {
    result.only_in_first = result.tensors_only_in_first;
    result.only_in_second = result.tensors_only_in_second;
  }
  return result;
}

}  // namespace troupe::checkpoint
