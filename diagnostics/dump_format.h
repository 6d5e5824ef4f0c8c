// The names and files of a tfdbg dump, as TensorFlow's debugger writes them. Each file is one bare
// Event, and times are in microseconds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.h"
#include "core/host_tensor.h"

namespace troupe::diagnostics {

inline constexpr std::string_view kDevicePrefix = "_tfdbg_device_";
inline constexpr std::string_view kGraphPrefix = "_tfdbg_graph_";
inline constexpr std::string_view kCoreMetadataPrefix = "_tfdbg_core_metadata_";

/// "/job:a/device:GPU:0" has the folder "_tfdbg_device_,job_a,device_GPU_0".
std::string device_folder(std::string_view device);
std::string device_of_folder(std::string_view folder);

/// "rank_3/", with which all of that rank's nodes start. TensorFlow cannot validate a dump in which
/// two devices have an edge to nodes of one name.
std::string rank_folder(int rank);
/// `name` without such a start, if it has one.
std::string without_rank(const std::string& name);

/// As in "blocks/0/qkv:0".
std::string tensor_name(std::string_view node, std::int64_t slot);

/// One dumped tensor, as far as its file's name and size tell.
struct Datum {
  /// Throws InputError if `relative`, which starts at a device's folder, is not such a name.
  static Datum at(FileSystem& fs, const Path& root, const Path& relative);

  std::string device;
  std::string node;
  std::int64_t slot = 0;
  std::string debug_op = "DebugIdentity";
  std::int64_t time = 0;
  Path file;
  /// Absent if the file is.
  std::optional<std::int64_t> size_bytes;

  [[nodiscard]] std::string tensor_name() const { return diagnostics::tensor_name(node, slot); }
  /// As in "blocks/0/qkv:0:DebugIdentity".
  [[nodiscard]] std::string watch_key() const { return tensor_name() + ":" + debug_op; }
  /// Where its file belongs under a dump root.
  [[nodiscard]] Path relative_path() const;
  /// As TensorFlow prints it.
  [[nodiscard]] std::string describe() const;
};

struct GraphNode {
  std::string name;
  std::string op;
  /// Each is "node", "node:slot" or, for an edge that carries no data, "^node".
  std::vector<std::string> inputs;
  std::string device;

  bool operator==(const GraphNode&) const = default;
};

/// The part of a step that ran on one device.
using PartitionGraph = std::vector<GraphNode>;

// Each returns a file's contents.
std::string encode_tensor(const Datum& datum, const HostTensor& tensor);
std::string encode_graph(const PartitionGraph& graph, std::int64_t time);
std::string encode_message(std::string_view text, std::int64_t time);

// Each throws IoError, or DamageError that names the file.
/// Nothing for a tensor that was not initialized, or is a resource or a variant.
std::optional<HostTensor> read_tensor(FileSystem& fs, const Path& file);
PartitionGraph read_graph(FileSystem& fs, const Path& file);
std::string read_message(FileSystem& fs, const Path& file);

/// The two parts of a complex number count apart. Strings hold no numbers.
struct NumberRange {
  std::int64_t finite = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  /// Of the finite numbers, if there are any.
  double min = 0;
  double max = 0;

  [[nodiscard]] bool has_inf_or_nan() const { return nans + infinities > 0; }
};

NumberRange range_of(const TensorView& tensor);

/// For every dtype. (TensorFlow's own predicate overlooks bfloat16.)
bool has_inf_or_nan(const Datum& datum, const std::optional<HostTensor>& tensor);

}  // namespace troupe::diagnostics
