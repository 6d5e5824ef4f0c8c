// Files that TensorFlow wrote, and the answers that it gave about them.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <openssl/sha.h>

#include <array>
#include <nlohmann/json.hpp>

#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/writer.h"
#include "checkpoint/catalog.h"
#include "checkpoint/object_graph.h"
#include "tests/support/scratch_dir.h"

namespace troupe::checkpoint {
namespace {

using Json = nlohmann::json;

FileSystem& disk() { return local_file_system(); }

Path fixture(const std::string& group, const std::string& name) {
  return Path(TROUPE_FIXTURES) / group / name;
}

Json cases(const std::string& group) {
  return Json::parse(read_file(disk(), fixture(group, "expected.json"))).at("cases");
}

std::string hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

template <class Bytes>
std::string sha256(const Bytes& bytes) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return hex({digest.data(), digest.size()});
}

void expect_tensor(const HostTensor& tensor, const Json& expected) {
  EXPECT_EQ(name_of(tensor.dtype), expected.at("dtype").get<std::string>());
  EXPECT_EQ(tensor.shape, expected.at("shape").get<Shape>());
  if (tensor.dtype == DType::kString) {
    std::vector<std::string> values;
    values.reserve(tensor.strings.size());
    for (const std::string& value : tensor.strings) values.push_back(hex(value));
    EXPECT_EQ(values, expected.at("values_hex").get<std::vector<std::string>>());
    return;
  }
  EXPECT_EQ(sha256(tensor.bytes), expected.at("sha256").get<std::string>());
  if (!expected.contains("values") || is_complex(tensor.dtype)) return;
  std::int64_t index = 0;
  for (const Json& value : expected.at("values")) {
    if (value.is_number_float()) {
      EXPECT_EQ(tensor.view().number(index), value.get<double>());
    } else {
      EXPECT_EQ(tensor.view().number_text(index),
                value.is_string() ? value.get<std::string>() : value.dump());
    }
    ++index;
  }
}

void expect_files(const Path& folder, const Json& expected) {
  std::map<std::string, std::string> hashes;
  for (const std::string& name : disk().list(folder)) {
    hashes[name] = sha256(read_file(disk(), folder / name));
  }
  EXPECT_EQ(Json(hashes).dump(), expected.dump());
}

/// The slice in a specification such as "100 4 0,30:-".
Slice slice_in(const std::string& spec) { return parse_slice(spec.substr(spec.rfind(' ') + 1)); }

TEST(TensorFlowBundles, EveryTensorReadsAsTensorFlowReadIt) {
  int tensors = 0;
  for (const std::string group : {"bundle", "object_graph"}) {
    for (const Json& expected : cases(group)) {
      if (!expected.contains("tensors")) continue;
      const BundleReader reader(disk(), fixture(group, expected.at("prefix")));
      EXPECT_EQ(reader.names().size(), expected.at("tensors").size());
      EXPECT_GT(reader.verify(2), 0);
      for (const auto& [name, tensor] : expected.at("tensors").items()) {
        SCOPED_TRACE(name);
        expect_tensor(reader.read(name), tensor);
        ++tensors;
      }
    }
  }
  EXPECT_EQ(tensors, 57);
}

TEST(TensorFlowBundles, BoxesAreReadAcrossSlices) {
  const Json expected = cases("bundle").at("partitioned");
  const BundleReader reader(disk(), fixture("bundle", expected.at("prefix")));
  for (const Json& read : expected.at("slice_reads")) {
    expect_tensor(reader.read(read.at("name"), slice_in(read.at("spec"))), read);
  }
}

void expect_same_bytes_when_rewritten(const BundleReader& source, const Json& expected) {
  const ScratchDir scratch;
  BundleWriter writer(disk(), scratch / Path(expected.at("prefix").get<std::string>()).filename());
  for (const Json& item : expected.at("write_order")) {
    const std::string name = item[0];
    const Shape& shape = source.entry(name).shape;
    const Slice slice = item[1] == "" ? whole_slice(shape) : slice_in(item[1]);
    writer.add_slice(name, shape, slice, source.read(name, slice));
  }
  writer.finish();
  expect_files(scratch.path(), expected.at("files"));
}

TEST(TensorFlowBundles, AreWrittenByteForByte) {
  const Json all = cases("bundle");
  for (const char* name : {"dtypes", "two_workers", "partitioned"}) {
    const Json& expected = all.at(name);
    const BundleReader source(disk(), fixture("bundle", expected.at("prefix")));
    for (const Json& part : expected.value("merged_from", Json::array({expected}))) {
      expect_same_bytes_when_rewritten(source, part);
    }
  }
}

TEST(TensorFlowBundles, AnIndexOfSeveralBlocksIsWrittenByteForByteAndReadBack) {
  const Json expected = cases("bundle").at("many_keys");
  const ScratchDir scratch;
  BundleWriter writer(disk(), scratch / "ckpt");
  for (int layer = 0; layer < 2500; ++layer) {
    writer.add(fmt::format("layer_{:04}/{}", layer, std::string(195, 'w')),
               HostTensor::of<int>(DType::kInt32, {}, {7 * layer}));
  }
  writer.finish();
  expect_files(scratch.path(), expected.at("files"));

  const BundleReader reader(disk(), scratch / "ckpt");
  EXPECT_EQ(expected.at("names_sha256"), sha256(fmt::to_string(fmt::join(reader.names(), "\n"))));
  for (const auto& [name, tensor] : expected.at("sample_tensors").items()) {
    expect_tensor(reader.read(name), tensor);
  }
}

TEST(TensorFlowBundles, AreMergedByteForByte) {
  const Json all = cases("bundle");
  for (const char* name : {"two_workers", "partitioned"}) {
    const ScratchDir scratch;
    std::filesystem::copy(fixture("bundle", name), scratch / name,
                          std::filesystem::copy_options::recursive);
    std::vector<Path> inputs;
    for (const Json& input : all.at(name).at("merged_from")) {
      inputs.push_back(scratch / input.at("prefix").get<std::string>());
    }
    merge_bundles(disk(), inputs, scratch / "ours/ckpt");
    expect_files(scratch / "ours", all.at(name).at("files"));
    EXPECT_THAT(disk().list(scratch / name), testing::ElementsAre("merged"));
  }
}

ObjectGraph graph_in(const Json& expected) {
  return read_graph(BundleReader(disk(), fixture("object_graph", expected.at("prefix"))));
}

Json describe(const Node& node) {
  Json json{{"children", Json::array()},
            {"attributes", Json::array()},
            {"slot_variables", Json::array()},
            {"has_checkpoint_values", node.has_values}};
  for (const Edge& edge : node.children) {
    json["children"].push_back(Json::array({edge.name, edge.node}));
  }
  for (const Attribute& owned : node.attributes) {
    json["attributes"].push_back({owned.name, owned.full_name, owned.key});
  }
  for (const SlotEdge& slot : node.slots) {
    json["slot_variables"].push_back({slot.variable, slot.name, slot.node});
  }
  return json;
}

TEST(TensorFlowGraphs, HaveTheSameNodesDescendantsPathsAndBytes) {
  for (const Json& expected : cases("object_graph")) {
    if (!expected.contains("nodes")) continue;
    const ObjectGraph graph = graph_in(expected);
    Json nodes;
    for (const Node& node : graph.nodes) nodes.push_back(describe(node));
    Json paths;
    for (const NodePath& item : graph.paths()) paths.push_back({item.node, item.path});
    EXPECT_EQ(nodes.dump(), expected.at("nodes").dump());
    EXPECT_EQ(paths.dump(), expected.at("paths").dump());
    EXPECT_EQ(graph.descendants(), expected.at("descendants").get<std::vector<int>>());
    EXPECT_EQ(expected["tensors"][kObjectGraphKey]["values_hex"][0], hex(encode_graph(graph)));
  }
}

std::vector<int> ids(const std::vector<NodePath>& items) {
  std::vector<int> result;
  result.reserve(items.size());
  for (const NodePath& item : items) result.push_back(item.node);
  return result;
}

void expect_comparison(const ObjectGraph& saved, const Json& expected) {
  ObjectGraph live;
  for (const Json& edges : expected.at("live_children")) {
    Node& node = live.nodes.emplace_back();
    for (const Json& edge : edges) node.children.push_back({edge[0], edge[1]});
  }
  const GraphDiff result = diff(saved, live);
  Json pairs;
  for (const NodePair& pair : match(saved, live).pairs) pairs.push_back({pair.saved, pair.live});
  EXPECT_EQ(pairs.dump(), expected.at("match").dump());
  EXPECT_EQ(ids(result.only_in_saved), expected.at("only_in_checkpoint").get<std::vector<int>>());
  EXPECT_EQ(ids(result.only_in_live), expected.at("only_in_live").get<std::vector<int>>());
  EXPECT_EQ(result.match.warnings.size(), expected.at("warnings").get<std::size_t>());
  for (const std::string& warning : result.match.warnings) {
    EXPECT_THAT(warning, testing::StartsWith("Inconsistent references when matching the "
                                             "checkpoint into this object graph."));
  }
}

TEST(TensorFlowGraphs, MatchAndDiffAsCheckpointViewDoes) {
  int comparisons = 0;
  for (const Json& expected : cases("object_graph")) {
    for (const Json& comparison : expected.value("comparisons", Json::array())) {
      SCOPED_TRACE(expected.at("prefix").get<std::string>());
      expect_comparison(graph_in(expected), comparison);
      ++comparisons;
    }
  }
  EXPECT_EQ(comparisons, 5);
}

TEST(TensorFlowFolders, StandForTheLatestInTheirStateFile) {
  const Path folder = fixture("object_graph", "manager");
  EXPECT_THAT(read_state_file(disk(), folder),
              testing::ElementsAre(folder / "ckpt-2", folder / "ckpt-3"));
  EXPECT_EQ(locate(disk(), folder).prefix, folder / "ckpt-3");
  EXPECT_EQ(locate(disk(), folder / "ckpt-2.index").prefix, folder / "ckpt-2");
  EXPECT_FALSE(locate(disk(), folder).has_metadata);
}

}  // namespace
}  // namespace troupe::checkpoint
