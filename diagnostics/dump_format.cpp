#include "diagnostics/dump_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "core/foreign_files.h"
#include "core/parse_number.h"
#include "core/printable.h"
#include "core/proto/event.pb.h"

namespace troupe::diagnostics {
namespace {

/// Takes the last "_" off `name`, and returns what followed it.
std::optional<std::string_view> take_last_field(std::string_view& name) {
  const std::size_t cut = name.rfind('_');
  if (cut == std::string_view::npos) return std::nullopt;
  const std::string_view field = name.substr(cut + 1);
  name = name.substr(0, cut);
  return field;
}

proto::Event event_at(std::int64_t time) {
  proto::Event event;
  event.set_wall_time(static_cast<double>(time));
  return event;
}

[[noreturn]] void damaged(const Path& file, std::string_view problem) {
  throw DamageError(fmt::format("{} is damaged: {}", printable_line(file.native()), problem));
}

proto::Event read_event(FileSystem& fs, const Path& file) {
  constexpr std::int64_t kMaxEventMib = 2048;  // Where protocol buffers end.
  proto::Event event;
  if (!event.ParseFromString(read_limited(fs, file, kMaxEventMib)))
    damaged(file, "it is not an Event");
  return event;
}

/// For floats, or their upper halves. They are compared as integers, which the compiler vectorizes.
template <class Bits>
std::optional<NumberRange> range_if_finite(std::span<const std::byte> bytes) {
  constexpr Bits kMost = std::numeric_limits<Bits>::max();
  // Takes sign and size to the order of two's complement, and back.
  const auto ordered = [](Bits bits) { return static_cast<Bits>(bits < 0 ? bits ^ kMost : bits); };
  const auto number = [&](Bits key) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(ordered(key)) << (32 - 8 * sizeof key));
  };
  const std::size_t count = bytes.size() / sizeof(Bits);
  Bits least = kMost;
  Bits most = std::numeric_limits<Bits>::min();
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[i * sizeof bits], sizeof bits);
    least = std::min(least, ordered(bits));
    most = std::max(most, ordered(bits));
  }
  // In that order, what is not finite lies at the two ends.
  if (!std::isfinite(number(least)) || !std::isfinite(number(most))) return std::nullopt;
  return {{.finite = static_cast<std::int64_t>(count), .min = number(least), .max = number(most)}};
}

}  // namespace

std::string device_folder(std::string_view device) {
  std::string folder(device);
  std::ranges::replace(folder, '/', ',');
  std::ranges::replace(folder, ':', '_');
  return std::string(kDevicePrefix) + folder;
}

std::string device_of_folder(std::string_view folder) {
  constexpr std::string_view kType = "device_";
  std::string device(folder.substr(std::min(folder.size(), kDevicePrefix.size())));
  for (std::size_t begin = 0, end = 0; begin < device.size(); begin = end + 1) {
    end = std::min(device.find(',', begin), device.size());
    if (end < device.size()) device[end] = '/';
    // A device's type may hold "_", as XLA_CPU does, so its number follows the last one.
    const bool is_typed = std::string_view(device).substr(begin).starts_with(kType);
    if (const std::size_t first = device.find('_', begin); first < end) device[first] = ':';
    if (const std::size_t last = device.rfind('_', end); is_typed && last > begin && last < end) {
      device[last] = ':';
    }
  }
  return device;
}

std::string rank_folder(int rank) { return fmt::format("rank_{}/", rank); }

std::string without_rank(const std::string& name) {
  return name.starts_with("rank_") ? name.substr(name.find('/') + 1) : name;
}

std::string tensor_name(std::string_view node, std::int64_t slot) {
  return fmt::format("{}:{}", node, slot);
}

Datum Datum::at(FileSystem& fs, const Path& root, const Path& relative) {
  Datum datum{.device = device_of_folder(relative.begin()->string()), .file = root / relative};
  const std::string name = relative.filename();
  std::string_view leaf = name;
  const auto time = take_last_field(leaf);
  const auto debug_op = take_last_field(leaf);
  const auto slot = take_last_field(leaf);
  // "-1" and so on tell files of one time apart.
  if (!slot || !parse_count(*slot, datum.slot) ||
      !parse_count(time->substr(0, time->find('-')), datum.time)) {
    throw InputError(fmt::format("{} does not conform to the naming pattern NODE_SLOT_OP_TIME",
                                 printable_line(datum.file.native())));
  }
  datum.debug_op = *debug_op;
  datum.node = relative.lexically_relative(*relative.begin()).replace_filename(leaf);
  if (const auto status = fs.status(datum.file)) datum.size_bytes = status->size;
  return datum;
}

Path Datum::relative_path() const {
  return fmt::format("{}/{}_{}_{}_{}", device_folder(device), node, slot, debug_op, time);
}

std::string Datum::describe() const {
  return fmt::format("{{DebugTensorDatum ({}) {} @ {} @ {}}}", device, tensor_name(), debug_op,
                     time);
}

std::string encode_tensor(const Datum& datum, const HostTensor& tensor) {
  proto::Event event = event_at(datum.time);
  proto::Summary::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(datum.node);
  value.set_node_name(datum.watch_key());
  proto::Summary::PluginData& plugin = *value.mutable_metadata()->mutable_plugin_data();
  plugin.set_plugin_name("debugger");
  plugin.set_content(
      fmt::format(R"({{"device":"{}","outputSlot":{},"numChunks":1,"chunkIndex":0}})", datum.device,
                  datum.slot));

  proto::Tensor& stored = *value.mutable_tensor();
  stored.set_dtype(static_cast<int>(tensor.dtype));
  for (const std::int64_t size : tensor.shape) stored.mutable_shape()->add_dim()->set_size(size);
  stored.set_content(tensor.bytes.data(), tensor.bytes.size());
  for (const std::string& element : tensor.strings) stored.add_string_val(element);
  return event.SerializeAsString();
}

std::string encode_graph(const PartitionGraph& graph, std::int64_t time) {
  proto::Event event = event_at(time);
  proto::Graph& stored = *event.mutable_graph();
  for (const GraphNode& node : graph) {
    proto::Graph::Node& added = *stored.add_node();
    added.set_name(node.name);
    added.set_op(node.op);
    added.set_device(node.device);
    for (const std::string& input : node.inputs) added.add_input(input);
  }
  return event.SerializeAsString();
}

std::string encode_message(std::string_view text, std::int64_t time) {
  proto::Event event = event_at(time);
  event.mutable_log_message()->set_message(std::string(text));
  return event.SerializeAsString();
}

std::optional<HostTensor> read_tensor(FileSystem& fs, const Path& file) {
  const proto::Event event = read_event(fs, file);
  if (event.summary().value().empty()) damaged(file, "it holds no tensor");
  const proto::Tensor& stored = event.summary().value(0).tensor();
  const std::optional<DType> dtype = dtype_from_number(stored.dtype());
  if (!dtype || dtype == DType::kResource || dtype == DType::kVariant) return std::nullopt;

  HostTensor tensor{.dtype = *dtype};
  for (const auto& dim : stored.shape().dim()) tensor.shape.push_back(dim.size());
  std::size_t count = 0;
  try {
    count = element_count(tensor.shape);
  } catch (const InputError& error) {
    damaged(file, error.what());
  }
  if (count > 0 && stored.content().empty() && stored.string_val().empty()) return std::nullopt;

  bool fits = false;
  if (const std::size_t width = size_of(*dtype); width == 0) {
    tensor.strings.assign(stored.string_val().begin(), stored.string_val().end());
    fits = tensor.strings.size() == count;
  } else {
    const auto bytes = std::as_bytes(std::span(stored.content()));
    tensor.bytes.assign(bytes.begin(), bytes.end());
    fits = bytes.size() % width == 0 && bytes.size() / width == count;
  }
  if (!fits) damaged(file, "its values do not fill the shape " + to_string(tensor.shape));
  return tensor;
}

PartitionGraph read_graph(FileSystem& fs, const Path& file) {
  const proto::Event event = read_event(fs, file);
  PartitionGraph graph;
  for (const proto::Graph::Node& node : event.graph().node()) {
    graph.push_back(
        {node.name(), node.op(), {node.input().begin(), node.input().end()}, node.device()});
  }
  return graph;
}

std::string read_message(FileSystem& fs, const Path& file) {
  return read_event(fs, file).log_message().message();
}

NumberRange range_of(const TensorView& tensor) {
  const auto quick = tensor.dtype == DType::kFloat32 ? range_if_finite<std::int32_t>(tensor.bytes)
                     : tensor.dtype == DType::kBfloat16
                         ? range_if_finite<std::int16_t>(tensor.bytes)
                         : std::nullopt;
  if (quick) return *quick;
  NumberRange range;
  for (std::int64_t index = 0, count = tensor.number_count(); index < count; ++index) {
    const double number = tensor.number(index);
    if (!std::isfinite(number)) {
      ++(std::isnan(number) ? range.nans : range.infinities);
      continue;
    }
    const bool is_first = range.finite++ == 0;
    range.min = is_first ? number : std::min(range.min, number);
    range.max = is_first ? number : std::max(range.max, number);
  }
  return range;
}

bool has_inf_or_nan(const Datum& /*datum*/, const std::optional<HostTensor>& tensor) {
  return tensor && range_of(tensor->view()).has_inf_or_nan();
}

}  // namespace troupe::diagnostics
