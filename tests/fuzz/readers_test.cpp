// The fuzz targets' seeds, what fuzzing and reading have found, and the limits of docs/limits.md.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "checkpoint/catalog.h"
#include "checkpoint/metadata.h"
#include "checkpoint/object_graph.h"
#include "checkpoint/safetensors.h"
#include "core/checksum.h"
#include "core/error.h"
#include "data/text/documents.h"
#include "data/text/line_reader.h"
#include "diagnostics/dump_notes.h"
#include "diagnostics/dump_writer.h"
#include "messages/console.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/samples.h"
#include "tests/support/scratch_dir.h"
#include "tests/text/fixtures.h"

namespace troupe::fuzz {
namespace {

namespace ck = checkpoint;
using namespace std::string_literals;

FileSystem& disk() { return local_file_system(); }

std::string times(std::size_t count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

/// In a process of its own, which has 384 MiB more than this one and 5 s of a processor.
void expect_quick_refusal(const std::function<void()>& read, const std::string& cause) {
  const auto capped = [&] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + (384 << 20);
    const rlimit memory{bytes, bytes};
    const rlimit seconds{5, 5};
    if (setrlimit(RLIMIT_AS, &memory) != 0 || setrlimit(RLIMIT_CPU, &seconds) != 0) _exit(1);
    fmt::print(stderr, "{}", refusal_of(read));
    _exit(0);
  };
  EXPECT_EXIT(capped(), testing::ExitedWithCode(0), testing::HasSubstr(cause));
}

void expect_quick_refusal(std::string_view target, const std::string& input,
                          const std::string& cause) {
  expect_quick_refusal([&] { target_named(target).read(input); }, cause);
}

/// A file of one byte more than `mib` MiB, which takes no room.
Path past(int mib, const ScratchDir& dir, const Path& name, std::string_view start = "") {
  std::filesystem::resize_file(dir.write(name, start), (std::uintmax_t{1} << 20U) * mib + 1);
  return dir / name;
}

TEST(FuzzTargets, AcceptTheirSeedsAndSurviveChangesToThem) {
  std::mt19937 dice(1);
  for (const Target& target : all_targets()) {
    SCOPED_TRACE(target.name);
    int refused = 0;
    for (const std::string& seed : target.seeds()) {
      EXPECT_EQ(refusal_of([&] { target.read(seed); }), "");
      for (int round = 0; round < 20; ++round) {
        std::string input = seed;
        const std::size_t at = dice() % seed.size();
        input[at] = static_cast<char>(dice());
        if (round % 4 == 0) input.resize(at);
        refused += refusal_of([&] { target.read(input); }).empty() ? 0 : 1;
      }
    }
    EXPECT_GT(refused, 0);
  }
}

TEST(FuzzTargets, NoticeAReaderThatLeavesItsFolder) {
  Sandbox sandbox;
  EXPECT_FALSE(exists(sandbox.fs, sandbox.folder / "a/../b"));
  EXPECT_THROW(exists(sandbox.fs, sandbox.folder / "../b"), std::logic_error);
  EXPECT_THROW(exists(sandbox.fs, sandbox.folder / "/b"), std::logic_error);
}

std::string row(std::size_t shared, const std::string& added, const std::string& value) {
  return varint(shared) + varint(added.size()) + varint(value.size()) + added + value;
}

/// For the target "bundle_table": one block, which the table's index names `uses` times.
std::string table_input(std::string rows, int uses = 1, char compression = 0) {
  rows = row(0, "", field(1, 1)) + rows + bytes_of(0);
  std::string index;
  for (int use = 0; use < uses; ++use) {
    index += row(0, std::to_string(use), varint(0) + varint(rows.size()));
  }
  index += bytes_of(0);
  std::string footer = "\0\0"s + varint(rows.size() + 5) + varint(index.size());
  footer.resize(40);
  return joined({rows + compression, index + '\0', footer + "\x57\xfb\x80\x8b\x24\x75\x47\xdb"});
}

TEST(Limits, OfAnIndex) {
  const ScratchDir dir;
  past(1024, dir, "big.index");
  expect_quick_refusal([&] { ck::read_index(disk(), dir / "big"); }, "limit of 1024 MiB");
  std::filesystem::create_symlink("/dev/zero", dir / "endless.index");
  expect_quick_refusal([&] { ck::read_index(disk(), dir / "endless"); }, "not a regular file");

  const std::string scalar = field(1, 1) + field(5, 4);
  EXPECT_NO_THROW(target_named("bundle_table").read(table_input(row(0, "a", scalar))));
  for (const std::uint64_t size : {std::uint64_t{1} << 32U, ~std::uint64_t{0}}) {
    std::string input = table_input("");
    input.replace(input.size() - 46, varint(size).size() + 1, varint(0) + varint(size));
    expect_quick_refusal("bundle_table", input, "lies outside the file");
  }
  expect_quick_refusal("bundle_table", table_input("", 2), "blocks overlap");
  expect_quick_refusal("bundle_table", table_input("", 1, 1), "compressed");
  expect_quick_refusal("bundle_table", table_input(times(2, row(0, "a", scalar))), "do not rise");
  std::string growing = row(0, std::string(100'000, 'a'), scalar);
  for (std::size_t size = 100'000; size < 200'000; ++size) growing += row(size, "a", scalar);
  expect_quick_refusal("bundle_table", table_input(growing), "outgrow");
}

TEST(Limits, OfABundlesTensors) {
  const auto input = [](const std::map<std::string, ck::Entry, std::less<>>& entries) {
    return bundle_input({.entries = entries}, "ab");
  };
  const DType byte = DType::kUint8;
  expect_quick_refusal("bundle", input({{"a", {byte, Shape(255, 1), 0, 0, 1}}}), "254 axes");
  expect_quick_refusal("bundle", input({{"a", {byte, {2}, 0, INT64_MAX, 2}}}), "impossible");
  expect_quick_refusal("bundle", input({{"a", {byte, {2}, 0, 0, 2}}, {"b", {byte, {}, 0, 1, 1}}}),
                       "share their bytes");

  // Its slice would be listed element by element.
  constexpr std::int64_t kRows = 1LL << 40;
  const ck::Slice column = ck::parse_slice("-:0,1");
  expect_quick_refusal("bundle",
                       input({{"a", {byte, {kRows, 2}, 0, 0, 0, 0, {column}}},
                              {ck::slice_key("a", column), {byte, {kRows, 1}, 0, 0, kRows}}}),
                       "cut short");
  const std::string name(100'000, 'a');
  expect_quick_refusal("bundle",
                       input({{name, {byte, {2, 2}, 0, 0, 0, 0, std::vector(20'000, column)}},
                              {ck::slice_key(name, column), {byte, {2, 1}, 0, 0, 2}}}),
                       "overlap");
}

TEST(Limits, OfAnObjectGraph) {
  expect_quick_refusal("object_graph", std::string(32 << 20, 'x'), "limit of 32 MiB");
  ck::ObjectGraph chain;
  for (int id = 1; id <= 50'000; ++id) chain.nodes.push_back({{{"next", id % 50'000}}});
  expect_quick_refusal("object_graph", ck::encode_graph(chain), "4096 bytes each");
  const ck::ObjectGraph fan{
      {{{{std::string(4000, 'a'), 1}}}, {std::vector(50'000, ck::Edge{"b"})}}};
  expect_quick_refusal("object_graph", ck::encode_graph(fan), "64 MiB in all");
}

TEST(Limits, AllowAListOfManyObjectsToBeMatched) {
  ck::ObjectGraph list{std::vector<ck::Node>(100'001)};
  for (int id = 1; id <= 100'000; ++id) list.nodes[0].children.push_back({std::to_string(id), id});
  expect_quick_refusal(
      [&] { throw InputError(fmt::format("{} pairs", ck::match(list, list).pairs.size())); },
      "100001 pairs");
}

TEST(Limits, OfAManifestAndAStateFile) {
  const ScratchDir dir;
  past(16, dir, "manifest");
  expect_quick_refusal([&] { ck::read_manifest(disk(), dir.path()); }, "limit of 16 MiB");
  const std::string deep = times(300'000, "a {") + times(300'000, "}");
  expect_quick_refusal("manifest", joined({deep, deep}), "newer version");
  for (const char* name : {"../x", "/x", "..", "", R"(a\000b)"}) {
    expect_quick_refusal("manifest", fmt::format("files {{ name: \"{}\" }}", name), "outside");
  }
}

TEST(Limits, OfSafetensors) {
  expect_quick_refusal("safetensors", joined({"", bytes_of((4LL << 20) + 1) + "{}"}), "4 MiB");
  expect_quick_refusal("safetensors", std::string((4 << 20) + 1, ' '), "limit of 4 MiB");
  std::string places = R"({"weight_map": {"": "0")";
  for (int file = 1; file <= 512; ++file) places += fmt::format(R"(, "{0}": "{0}")", file);
  expect_quick_refusal("safetensors", places + "}}", "limit of 512 files");
}

TEST(Limits, OfJsonWhereverItIsRead) {
  const std::string deep = "{\"text\":" + std::string(64, '[') + std::string(64, ']') + "}";
  const std::string many = "{\"text\":[" + times(4'000'000, "0,") + "0]}";
  for (const auto& [json, cause] : {std::pair(deep, "64 deep"), {many, "4000000 values"}}) {
    expect_quick_refusal("tokenizer_json", json, cause);
    expect_quick_refusal("dump", joined({diagnostics::kNotesFileName, json}), cause);
  }
  expect_quick_refusal("json_lines", deep, "64 deep");
  expect_quick_refusal("safetensors", deep, "64 deep");
  expect_quick_refusal(
      "dump", joined({"_tfdbg_core_metadata_1", diagnostics::encode_message(deep, 0)}), "64 deep");
}

TEST(Limits, OfData) {
  const std::string length = bytes_of((64LL << 20) + 1);
  expect_quick_refusal("tfrecord", length + bytes_of(masked_crc(crc32c(length))), "64 MiB");
  expect_quick_refusal("json_lines", "\x28\xB5\x2F\xFD\x00\xB0\x01\x00\x00"s, "too much memory");

  const ScratchDir dir;
  const Path line = past(64, dir, "line.jsonl", "{\"a\":");
  expect_quick_refusal([&] { data::LineReader(disk(), line).next(); }, "longer than 64 MiB");
  const data::SourceFile word{past(17, dir, "word.txt", "text")};
  expect_quick_refusal(
      [&] {
        data::DocumentReader(disk(), word, data::tiny_tokenizer())
            .read(data::kWholeFile, [](const data::Fragment&) {});
      },
      "16 MiB go by");
}

TEST(Limits, OfATokenizer) {
  const ScratchDir dir;
  const Path file = past(64, dir, "tokenizer.json");
  expect_quick_refusal([&] { data::Tokenizer(disk(), file); }, "over 64 MiB");

  const auto refused = [](const std::string& fields, const std::string& cause) {
    const std::string json = "{" + fields + R"(, "model": {"merges": [], "vocab": {"A": 0}}})";
    expect_quick_refusal("tokenizer_json", joined({json, "A"}), cause);
  };
  refused(R"("model": {"merges": [], "vocab": {"a": 4194304}})", "below 4194304");
  refused(R"("model": {"merges": [], "vocab": {"a": 4000000}})", "65536 ids unused");
  refused(R"("model": {"unk_id": 0, "vocab": [[")" + std::string(2049, 'a') + "\", 0]]}", "2048");
  refused(R"("added_tokens": [{"id": 1, "content": ")" + std::string(1025, 'a') + "\"}]", "1024");
  refused(R"("post_processor": {"type": "TemplateProcessing", "single": [)" +
              times(30'000, R"({"SpecialToken": {"id": "a"}},)") +
              R"({}], "special_tokens": {"a": {"ids": [)" + times(30'000, "0,") + "0]}}}",
          "over 64 tokens");

  const auto tables = [](std::size_t count, std::size_t size) {
    const std::string table = R"({"type": "Precompiled", "precompiled_charsmap": ")" +
                              base64(charsmap(std::string(size, 'A'))) + "\"},";
    return R"("normalizer": {"type": "Sequence", "normalizers": [)" + times(count, table) +
           "null]}";
  };
  refused(tables(8, 256), "256 times as long");
  refused(tables(1, 257), "charsmap is damaged");
  refused(tables(9, 1), "so long a sequence");
}

TEST(Limits, OfASentencePieceModel) {
  Strings runs;
  while (runs.size() < 2048) runs.emplace_back(runs.size() + 1, 'a');
  expect_quick_refusal("sentencepiece", sentencepiece_model(true, runs), "limit of 64 MiB");
  const auto with_added = [](const std::string& json) {
    return joined({sentencepiece_model(true, {"a"}), "", "", json});
  };
  expect_quick_refusal("sentencepiece", with_added(R"({"x": 4000000})"), "65536 ids unused");
  expect_quick_refusal("sentencepiece", with_added("[" + times(16384, "1,") + "1]"), "16384 added");
}

TEST(Limits, OfAChatTemplate) {
  const auto refused = [](const std::string& source, const std::string& cause) {
    expect_quick_refusal("chat_template", source, cause);
  };
  refused(std::string((256 << 10) + 1, 'a'), "256 KiB");
  refused("{{" + std::string(200, '('), "nested too deeply");
  refused(times(2000, "{% set a = " + times(50, "[") + "a" + times(50, "]") + " %}"), "its lists");
  refused("{% set '[]' = 1 %}", "kind of assignment");

  const std::string big = "{% set s = 'a,' %}" + times(15, "{% set s = s ~ s %}");
  for (const std::string& work : {
           times(20, "{% set s = s ~ s %}"),
           "{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}"s,
           "{% set l = s.split(',') %}{% for a in s %}{{ 'b' in l }}{% endfor %}"s,
           "{% set l = [s, s, s, s, s, s] %}" + times(5000, "{% set k = l[:] %}"),
           times(50, "{% set l = s.split(',') %}"),
       }) {
    refused(big + work, "too many steps");
  }
}

TEST(Limits, OfADump) {
  const ScratchDir dir;
  const Path tensor = past(2048, dir, "a_0_DebugIdentity_1");
  expect_quick_refusal([&] { diagnostics::read_tensor(disk(), tensor); }, "limit of 2048 MiB");
  past(64, dir, diagnostics::kNotesFileName);
  expect_quick_refusal([&] { diagnostics::read_notes(disk(), dir.path()); }, "limit of 64 MiB");
  past(64, dir, Path("dumps/foreign") / diagnostics::kNotesFileName);
  EXPECT_NO_THROW(diagnostics::DumpFolder(disk(), dir / "dumps", 1 << 20).write({}));
  expect_quick_refusal("dump", joined({diagnostics::kNotesFileName, R"({"step": 1e300})"}),
                       "not a whole number");

  const diagnostics::Capture capture{"device", {}, {{"../../../outside", 0, 0, {}}}};
  expect_quick_refusal(
      [&] {
        diagnostics::DumpFolder(disk(), dir / "dumps", 1 << 20)
            .write({.parts = {diagnostics::pack(capture, 0, 1 << 20)}});
      },
      "no name for a file of a dump");
}

TEST(Limits, OfAFrame) {
  const auto refused = [](const std::string& frame, const std::string& cause) {
    expect_quick_refusal([&] { messages::decode<messages::ConsoleReply>(frame); }, cause);
  };
  const std::string whole = messages::encode<messages::ConsoleReply>(
      messages::Status{.settings = std::string(8 << 20, 's'), .ranks = {{"host"}}});
  std::string frame = whole;
  refused(frame.replace(frame.find("host") - 16, 8, bytes_of(8LL << 20)), "malformed");

  // The outcome follows the byte order and the kind, and a flag follows the text and the step.
  const std::string answer = messages::encode<messages::ConsoleReply>(messages::Answer{});
  refused((frame = answer).replace(5, 1, "\x09"), "kind of value is unknown");
  refused((frame = answer).replace(22, 1, "\x02"), "neither 0 nor 1");
}

}  // namespace
}  // namespace troupe::fuzz
