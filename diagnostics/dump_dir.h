// Reads a tfdbg dump root, troupe's or TensorFlow's, and answers what DebugDumpDir answers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/dump_format.h"

namespace troupe::diagnostics {

/// A node without the debugger's own additions to the graph.
struct DumpNode {
  std::string op;
  /// Each is "node" or "node:slot".
  std::vector<std::string> inputs;
  std::vector<std::string> control_inputs;
  /// The nodes that take its outputs, once for each edge.
  std::vector<std::string> recipients;
};

struct DumpDirOptions {
  /// For devices that have none on disk: each gets the first with a node on it.
  std::vector<PartitionGraph> graphs;
  /// Checks that each tensor belongs to a node and is no older than that node's dumped inputs.
  bool validate = true;
};

/// Tensors are read only when asked for. Where a `device` may be left out, the name must then be on
/// one device only. A question that has no answer throws InputError.
class DumpDir {
 public:
  using Predicate = std::function<bool(const Datum&, const std::optional<HostTensor>&)>;
  using Device = std::optional<std::string>;

  /// Throws InputError for what is not a dump root, and DamageError for one that is not valid.
  DumpDir(FileSystem& fs, const Path& root, const DumpDirOptions& options = {});

  /// In the order of their names, with numbers compared by value.
  [[nodiscard]] const std::vector<std::string>& devices() const { return devices_; }
  /// In the order of their times.
  [[nodiscard]] const std::vector<Datum>& data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return data_.size(); }
  /// The earliest tensor's time.
  [[nodiscard]] std::optional<std::int64_t> t0() const;
  /// From the core metadata, if there is any.
  [[nodiscard]] std::optional<std::int64_t> step() const { return step_; }

  /// Every dump of one tensor, oldest first. `key` is a watch key, or just its start: "node:slot",
  /// or "node" for slot 0. It may lack the `rank_folder`.
  [[nodiscard]] std::vector<Datum> watched(const std::string& key, const Device& device = {}) const;
  [[nodiscard]] std::optional<HostTensor> tensor(const Datum& datum) const;
  /// The oldest `first_n` matches over all devices; 0 is all.
  [[nodiscard]] std::vector<Datum> find(const Predicate& predicate, std::size_t first_n = 0) const;

  [[nodiscard]] bool has_graph(const std::string& device) const { return graphs_.contains(device); }
  /// Dumped or not. Without a device, those of all devices, with repeats.
  [[nodiscard]] std::vector<std::string> nodes(const Device& device = {}) const;
  [[nodiscard]] const DumpNode& node(const std::string& name, const Device& device = {}) const;

 private:
  using Nodes = std::map<std::string, DumpNode>;

  void load_folder(const Path& root, const Path& relative, std::optional<PartitionGraph>& graph);
  void validate() const;
  void check_device(const Device& device) const;
  void check_graphs() const;

  FileSystem& fs_;
  std::vector<std::string> devices_;
  std::vector<Datum> data_;
  std::map<std::string, Nodes> graphs_;
  std::optional<std::int64_t> step_;
};

}  // namespace troupe::diagnostics
