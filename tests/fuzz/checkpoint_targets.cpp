#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "checkpoint/bundle/cursor.h"
#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/strings.h"
#include "checkpoint/catalog.h"
#include "checkpoint/metadata.h"
#include "checkpoint/object_graph.h"
#include "checkpoint/safetensors.h"
#include "core/checksum.h"
#include "core/proto/tensorflow.pb.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/samples.h"

namespace troupe::fuzz {
namespace {

namespace ck = checkpoint;

/// A bundle of one shard.
struct Bundle {
  void add(const std::string& key, DType dtype, const Shape& shape) {
    std::string bytes(element_count(shape) * size_of(dtype), static_cast<char>(data.size()));
    store(key, {.dtype = dtype, .shape = shape, .crc = masked_crc(crc32c(bytes))}, bytes);
  }

  void add(const std::string& key, DType dtype, const Shape& shape, const Strings& elements) {
    const ck::EncodedStrings encoded = ck::encode_strings(dtype, elements);
    store(key, {.dtype = dtype, .shape = shape, .crc = encoded.crc}, encoded.bytes);
  }

  void store(const std::string& key, ck::Entry entry, const std::string& bytes) {
    entry.offset = std::ssize(data);
    entry.size = std::ssize(bytes);
    index.entries[key] = entry;
    data += bytes;
  }

  ck::BundleIndex index;
  std::string data;
};

Bundle plain_bundle() {
  Bundle bundle;
  bundle.add("bias", DType::kFloat32, {3});
  bundle.add("empty", DType::kBfloat16, {0, 2});
  bundle.add("step", DType::kInt64, {});
  bundle.add("variant", DType::kVariant, {2}, {"x", ""});
  bundle.add("words", DType::kString, {2}, {"one", "three"});
  return bundle;
}

Bundle sliced_bundle() {
  Bundle bundle;
  for (const char* text : {"0,1:-", "1,2:0,1", "1,2:1,1"}) {
    const ck::Slice slice = ck::parse_slice(text);
    const Shape shape = ck::slice_shape(slice, {3, 2});
    bundle.add(ck::slice_key("grid", slice), DType::kInt16, shape);
    bundle.add(ck::slice_key("text", slice), DType::kString, shape, {"a", "bc"});
    for (const auto& [name, dtype] : {std::pair{"grid", DType::kInt16}, {"text", DType::kString}}) {
      bundle.index.entries.try_emplace(name, ck::Entry{dtype, {3, 2}})
          .first->second.slices.push_back(slice);
    }
  }
  return bundle;
}

Path add_bundle(Sandbox& sandbox, const std::string& index, const std::string& data) {
  sandbox.add(ck::index_file("ckpt"), index);
  sandbox.add(ck::data_file("ckpt", 0, 1), data);
  return sandbox.folder / "ckpt";
}

// ---- The table that holds an index. Its parts are blocks without their checksums, and a footer.

void read_table(std::string_view input) {
  const Strings parts = parts_of(input, 1);
  std::string table;
  for (std::size_t at = 0; at + 1 < parts.size(); ++at) {
    table += parts[at] + bytes_of(masked_crc(crc32c(parts[at])));
  }
  Sandbox sandbox;
  const Path prefix = add_bundle(sandbox, table + parts.back(), "");
  const std::string again = ck::encode_index(ck::read_index(sandbox.fs, prefix));
  sandbox.add(ck::index_file("again"), again);
  require(ck::encode_index(ck::read_index(sandbox.fs, sandbox.folder / "again")) == again,
          "an index that was read can be written and read again");
}

Strings table_seeds() {
  Strings seeds;
  for (const Bundle& bundle : {plain_bundle(), sliced_bundle()}) {
    const std::string table = ck::encode_index(bundle.index);
    const std::string footer = table.substr(table.size() - 48);
    ck::Cursor handles(footer);
    Strings parts;
    while (parts.size() < 2) {
      const std::uint64_t offset = handles.take_length();
      parts.push_back(table.substr(offset, handles.take_length() + 1));
    }
    const std::string rows = table.substr(0, ck::Cursor(footer).take_length() - 4);
    seeds.push_back(joined({rows, parts[0], parts[1], footer}));
  }
  return seeds;
}

// ---- A bundle's entries. Its parts are the data file, and then keys and values in turn.

std::string with_checksum(const std::string& value, std::string_view data) {
  proto::BundleEntry entry;
  if (!entry.ParseFromString(value) || entry.offset() < 0 || entry.offset() > std::ssize(data) ||
      size_of(dtype_from_number(entry.dtype()).value_or(DType::kString)) == 0) {
    return value;
  }
  entry.set_crc32c(masked_crc(crc32c(data.substr(entry.offset(), entry.size()))));
  return entry.SerializeAsString();
}

void read_tensor(const ck::BundleReader& reader, const std::string& name) {
  const HostTensor tensor = reader.read(name);
  const auto count = static_cast<std::size_t>(element_count(tensor.shape));
  require(tensor.bytes.size() == count * size_of(tensor.dtype) &&
              (size_of(tensor.dtype) > 0 || tensor.strings.size() == count),
          "a tensor fills its shape");
  if (!tensor.bytes.empty()) std::ignore = tensor.view().number_text(0);
  if (tensor.shape.empty()) return;
  const Range rows = even_part(std::min<std::int64_t>(tensor.shape.front(), 100), 2, 0);
  const HostTensor top = reader.read(name, ck::row_slice(tensor.shape, rows));
  require(std::equal(top.bytes.begin(), top.bytes.end(), tensor.bytes.begin()),
          "the first rows are the start of the whole");
}

void read_bundle(std::string_view input) {
  const Strings parts = parts_of(input, 1);
  std::map<std::string, std::string> entries;
  for (std::size_t at = 1; at + 1 < parts.size(); at += 2) {
    if (!parts[at].empty()) entries[parts[at]] = with_checksum(parts[at + 1], parts.front());
  }
  std::vector<ck::IndexRow> rows;
  rows.reserve(entries.size());
  for (const auto& [key, value] : entries) rows.push_back({key, value});
  Sandbox sandbox;
  const Path prefix = add_bundle(sandbox, ck::encode_index({}, rows), parts.front());

  const ck::BundleReader reader(sandbox.fs, prefix);
  for (const std::string& name : reader.names()) read_tensor(reader, name);
  const std::int64_t bytes = reader.verify(1);
  require(bytes <= std::ssize(parts.front()), "a bundle holds no more than its files");
  ck::merge_bundles(sandbox.fs, {&prefix, 1}, sandbox.folder / "merged", {.patience = {}});
  require(ck::BundleReader(sandbox.fs, sandbox.folder / "merged").names() == reader.names(),
          "a merge keeps every tensor");
}

Strings bundle_seeds() {
  Strings seeds;
  for (const Bundle& bundle : {plain_bundle(), sliced_bundle()}) {
    seeds.push_back(bundle_input(bundle.index, bundle.data));
  }
  return seeds;
}

// ---- An object graph, as its message.

ck::ObjectGraph sample_graph() {
  return {{{.children = {{"model", 1}, {"optimizer", 2}}, .has_values = true},
           {.children = {{"kernel", 3}, {"tied", 3}, {"parent", 0}}},
           {.slots = {{3, "m", 4}}},
           {.attributes = {{ck::kVariableAttribute, "kernel", "model/kernel"}}},
           {.attributes = {{ck::kVariableAttribute, "m", "model/kernel/m"}}}}};
}

void read_object_graph(std::string_view input) {
  Bundle bundle;
  bundle.add(ck::kObjectGraphKey, DType::kString, {}, {std::string(input)});
  Sandbox sandbox;
  const ck::ObjectGraph graph = ck::read_graph(ck::BundleReader(
      sandbox.fs, add_bundle(sandbox, ck::encode_index(bundle.index), bundle.data)));
  for (const auto& [first, second] : {std::pair(graph, sample_graph()), {sample_graph(), graph}}) {
    const ck::GraphDiff diff = ck::diff(first, second);
    require(diff.match.pairs.size() + diff.only_in_saved.size() == first.descendants().size(),
            "each saved object is matched or listed");
  }
}

Strings graph_seeds() { return {ck::encode_graph(sample_graph())}; }

// ---- A checkpoint's manifest, without its seal, and TensorFlow's state file.

void read_manifest(std::string_view input) {
  const Strings parts = parts_of(input, 2);
  Sandbox sandbox;
  sandbox.add("checkpoint", parts[1]);
  sandbox.add("ckpt-1.index", "");
  sandbox.add("ckpt-2.index", "");
  refusal_of([&] { ck::list_folder(sandbox.fs, sandbox.folder); });

  sandbox.add("checkpoint_2/config.toml", "");
  sandbox.add("checkpoint_2/manifest",
              fmt::format("{}# crc32c {:08x}\n", parts[0], crc32c(parts[0])));
  ck::best_first(ck::list_saved(sandbox.fs, sandbox.folder));
  ck::read_metadata(sandbox.fs, sandbox.folder / "checkpoint_2");
}

Strings manifest_seeds() {
  return {joined({R"(format_version: 1 step: 2 update_count: 2 eval_loss: 1.5 eval_accuracy: 0.5
metric: "accuracy" best { step: 2 value: 0.5 } data_state: "position 4" novelty { depth: 1 }
files { name: "config.toml" size: 0 crc32c: 0 }
)",
                  R"(model_checkpoint_path: "ckpt-2"
all_model_checkpoint_paths: "/moved/from/../ckpt-1"
)"})};
}

// ---- Safetensors. Its parts are an index, which may be empty, and two files. In a file that
// starts with a brace, the first line is the header, and its size is put in front.

void read_safetensors(std::string_view input) {
  Strings parts = parts_of(input, 3);
  for (std::string& file : std::span(parts).subspan(1)) {
    const std::uint64_t size = file.find('\n');
    if (file.starts_with('{') && size < file.size()) file = bytes_of(size) + file.erase(size, 1);
  }
  Sandbox sandbox;
  if (!parts[0].empty()) sandbox.add(ck::kSafetensorsIndex, parts[0]);
  sandbox.add(parts[0].empty() ? ck::kSafetensorsFile : "first", parts[1]);
  sandbox.add("second", parts[2]);
  for (const auto& [name, tensor] : ck::open_safetensors(sandbox.fs, sandbox.folder)) {
    std::vector<std::byte> bytes(tensor.bytes());
    require(refusal_of([&] { tensor.read(0, bytes); }).empty(), "a listed tensor is all there");
  }
}

Strings safetensors_seeds() {
  const std::string first =
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},)"
      R"("b":{"dtype":"BF16","shape":[],"data_offsets":[8,10]}} )"
      "\n0123456789";
  const std::string second = R"({"c":{"dtype":"U8","shape":[0,3],"data_offsets":[0,0]}})"
                             "\n";
  return {joined({"", first}),
          joined({R"({"weight_map":{"a":"first","b":"first","c":"second"}})", first, second})};
}

}  // namespace

std::string bundle_input(const ck::BundleIndex& index, const std::string& data) {
  Strings parts{data};
  const ck::EncodedEntries entries(index);
  for (const auto& [key, value] : entries.rows()) {
    parts.emplace_back(key);
    parts.emplace_back(value);
  }
  return joined(parts);
}

std::vector<Target> checkpoint_targets() {
  return {{"bundle_table", read_table, table_seeds},
          {"bundle", read_bundle, bundle_seeds},
          {"object_graph", read_object_graph, graph_seeds},
          {"manifest", read_manifest, manifest_seeds},
          {"safetensors", read_safetensors, safetensors_seeds}};
}

}  // namespace troupe::fuzz
