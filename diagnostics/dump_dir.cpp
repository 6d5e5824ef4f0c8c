#include "diagnostics/dump_dir.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/printable.h"
#include "core/suggest.h"
#include "diagnostics/dump_notes.h"

namespace troupe::diagnostics {
namespace {

[[noreturn]] void invalid(std::string_view fault) { throw DamageError(printable_line(fault)); }

std::string node_of(const std::string& input) { return input.substr(0, input.rfind(':')); }

bool is_debug_node(const std::string& name) { return name.starts_with("__dbg_"); }
bool is_copy_node(const std::string& name) { return name.starts_with("__copy_"); }

/// Drops the debugger's nodes, and joins the edges that it led through copies.
std::map<std::string, DumpNode> index_nodes(const PartitionGraph& graph,
                                            const std::string& device) {
  std::map<std::string, std::string> copied;
  for (const GraphNode& node : graph) {
    if (is_copy_node(node.name) && !node.inputs.empty()) copied[node.name] = node.inputs.front();
  }
  std::map<std::string, DumpNode> nodes;
  for (const GraphNode& node : graph) {
    if (is_debug_node(node.name) || is_copy_node(node.name)) continue;
    const auto [place, is_new] = nodes.try_emplace(node.name, DumpNode{.op = node.op});
    if (!is_new) {
      invalid(fmt::format("duplicate node name on device {}: {}", device, node.name));
    }
    for (const std::string& input : node.inputs) {
      if (!input.starts_with('^')) {
        place->second.inputs.push_back(copied.contains(input) ? copied[input] : input);
      } else if (!is_debug_node(input.substr(1))) {
        place->second.control_inputs.push_back(input.substr(1));
      }
    }
  }
  for (const auto& [name, node] : nodes) {
    for (const std::string& input : node.inputs) {
      const auto source = nodes.find(node_of(input));
      if (source != nodes.end()) source->second.recipients.push_back(name);
    }
  }
  return nodes;
}

std::optional<PartitionGraph> graph_on(const std::string& device,
                                       const std::vector<PartitionGraph>& graphs) {
  for (const PartitionGraph& graph : graphs) {
    if (std::ranges::find(graph, device, &GraphNode::device) != graph.end()) return graph;
  }
  return std::nullopt;
}

[[noreturn]] void on_several_devices(const std::string& name,
                                     const std::set<std::string>& devices) {
  throw InputError(printable_line(
      fmt::format("{} is on several devices; name one of {}", name, fmt::join(devices, ", "))));
}

}  // namespace

DumpDir::DumpDir(FileSystem& fs, const Path& root, const DumpDirOptions& options) : fs_(fs) {
  if (!is_directory(fs, root)) {
    throw InputError(fmt::format("the dump root {} {}", root.string(),
                                 exists(fs, root) ? "is not a folder" : "does not exist"));
  }
  std::vector<std::string> names = fs.list(root);
  std::ranges::sort(names, [](const std::string& first, const std::string& second) {
    return strverscmp(first.c_str(), second.c_str()) < 0;
  });
  for (const std::string& name : names) {
    if (name.starts_with(kCoreMetadataPrefix)) step_ = read_core_metadata(fs, root / name);
    if (!name.starts_with(kDevicePrefix) || !is_directory(fs, root / name)) continue;
    const std::string& device = devices_.emplace_back(device_of_folder(name));
    std::optional<PartitionGraph> graph = graph_on(device, options.graphs);
    load_folder(root, name, graph);
    if (graph) graphs_[device] = index_nodes(*graph, device);
  }
  std::ranges::sort(data_, {}, [](const Datum& datum) { return std::tie(datum.time, datum.file); });
  if (options.validate) validate();
}

void DumpDir::load_folder(const Path& root, const Path& relative,
                          std::optional<PartitionGraph>& graph) {
  for (const std::string& name : fs_.list(root / relative)) {
    if (name.starts_with('.')) continue;  // What a file manager or a copying tool left.
    const Path entry = relative / name;
    const FileStatus status = fs_.status(root / entry).value_or(FileStatus{});
    if (status.kind == FileKind::kDirectory) {
      if (!status.is_link) load_folder(root, entry, graph);
    } else if (name.starts_with(kGraphPrefix)) {
      graph = read_graph(fs_, root / entry);
    } else {
      data_.push_back(Datum::at(fs_, root, entry));
    }
  }
}

void DumpDir::validate() const {
  std::map<std::pair<std::string, std::string>, std::int64_t> earliest;
  for (const Datum& datum : data_)
    earliest.try_emplace({datum.device, datum.tensor_name()}, datum.time);

  for (const Datum& datum : data_) {
    if (!has_graph(datum.device)) continue;
    const Nodes& nodes = graphs_.at(datum.device);
    if (!nodes.contains(datum.node)) {
      invalid(fmt::format("the node {} is not in the partition graph of device {}", datum.node,
                          datum.device));
    }
    const DumpNode& node = nodes.at(datum.node);
    std::vector<std::string> late;
    bool any_in_time = false;
    for (const std::string& input : node.inputs) {
      const auto source = nodes.find(node_of(input));
      const auto dumped =
          earliest.find({datum.device, node_of(input) == input ? tensor_name(input, 0) : input});
      if (source == nodes.end() || dumped == earliest.end()) continue;
      // These two lead back to the start of a loop.
      if (source->second.op == "Enter" || source->second.op == "NextIteration") continue;
      if (dumped->second > datum.time) late.push_back(input);
      any_in_time = any_in_time || dumped->second <= datum.time;
    }
    if (late.empty() || (node.op == "Merge" && any_in_time)) continue;
    invalid(fmt::format("causality violated on device {}: {} was dumped before {}", datum.device,
                        datum.node, fmt::join(late, " and ")));
  }
}

std::optional<std::int64_t> DumpDir::t0() const {
  return data_.empty() ? std::nullopt : std::optional(data_.front().time);
}

std::vector<Datum> DumpDir::watched(const std::string& key, const Device& device) const {
  check_device(device);
  std::vector<Datum> found;
  std::set<std::string> devices;
  std::set<std::string> known;
  const auto is_key = [&](const std::string& name) {
    return key == name || key == without_rank(name);
  };
  for (const Datum& datum : data_) {
    if (device && datum.device != *device) continue;
    known.insert(without_rank(datum.watch_key()));
    if (is_key(datum.watch_key()) || is_key(datum.tensor_name()) ||
        (is_key(datum.node) && datum.slot == 0)) {
      found.push_back(datum);
      devices.insert(datum.device);
    }
  }
  if (known.empty()) throw InputError("no tensor was dumped" + (device ? " on " + *device : ""));
  if (found.empty()) {
    throw InputError(fmt::format("{:?} was not dumped; did you mean '{}'?", key,
                                 printable_line(nearest(key, {known.begin(), known.end()}))));
  }
  if (devices.size() > 1) on_several_devices(key, devices);
  return found;
}

std::optional<HostTensor> DumpDir::tensor(const Datum& datum) const {
  return read_tensor(fs_, datum.file);
}

std::vector<Datum> DumpDir::find(const Predicate& predicate, std::size_t first_n) const {
  std::vector<Datum> found;
  for (const Datum& datum : data_) {
    if (predicate(datum, tensor(datum))) found.push_back(datum);
    if (first_n > 0 && found.size() == first_n) break;
  }
  return found;
}

std::vector<std::string> DumpDir::nodes(const Device& device) const {
  check_graphs();
  check_device(device);
  std::vector<std::string> names;
  for (const auto& [place, nodes] : graphs_) {
    if (device && place != *device) continue;
    for (const auto& [name, node] : nodes) names.push_back(name);
  }
  return names;
}

const DumpNode& DumpDir::node(const std::string& name, const Device& device) const {
  check_graphs();
  check_device(device);
  std::set<std::string> devices;
  for (const auto& [place, nodes] : graphs_) {
    if ((!device || place == *device) && nodes.contains(name)) devices.insert(place);
  }
  if (devices.empty()) throw InputError(fmt::format("no partition graph has a node {:?}", name));
  if (devices.size() > 1) on_several_devices(name, devices);
  return graphs_.at(*devices.begin()).at(name);
}

void DumpDir::check_device(const Device& device) const {
  if (!device || std::ranges::find(devices_, *device) != devices_.end()) return;
  throw InputError(printable_line(fmt::format("invalid device name: {:?}; the dump has {}", *device,
                                              fmt::join(devices_, ", "))));
}

void DumpDir::check_graphs() const {
  if (graphs_.empty()) throw InputError("the dump has no partition graphs");
}

}  // namespace troupe::diagnostics
