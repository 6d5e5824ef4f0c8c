// Names inside files, through the real commands: none leads outside its folder, and all reach the
// terminal as plain text.
#include <fmt/format.h>

#include <cmath>

#include "checkpoint/bundle/writer.h"
#include "checkpoint/object_graph.h"
#include "core/checksum.h"
#include "core/printable.h"
#include "diagnostics/dump_notes.h"
#include "tests/end_to_end/expectations.h"
#include "tests/fuzz/samples.h"

namespace troupe::fuzz {
namespace {

namespace ck = checkpoint;

/// It clears the screen, in two ways, turns the line around, and starts a line of its own.
const std::string kName =
    "evil\x1b[2J\xc2\x9b"
    "2J\xe2\x80\xae\r\nforged";
const std::string kNameInJson = R"(evil\u001b[2J\u009b2J\u202e\r\nforged)";

/// The command mentions the name, and none of it is obeyed.
void expect_plain(const Arguments& command, int code = 0) {
  SCOPED_TRACE(command[0] + " " + command[1]);
  const Outcome outcome = run_troupe(command);
  const std::string text = outcome.out + outcome.err;
  EXPECT_EQ(outcome.code, code) << outcome;
  EXPECT_THAT(text, HasSubstr("evil"));
  for (const char* obeyed : {"\x1b", "\x9b", "\xe2\x80\xae", "\r", "\nforged"}) {
    EXPECT_THAT(text, Not(HasSubstr(obeyed)));
  }
}

Path write_bundle(const Path& prefix, const std::string& name) {
  ck::BundleWriter writer(local_file_system(), prefix);
  writer.add(name, {DType::kString, {}, {}, {name}});
  const ck::ObjectGraph graph{{{.children = {{name, 1}}}, {.attributes = {{name, name, name}}}}};
  writer.add(ck::kObjectGraphKey, {DType::kString, {}, {}, {ck::encode_graph(graph)}});
  writer.finish();
  return prefix;
}

TEST(Names, HaveWhatATerminalObeysSpelledOut) {
  EXPECT_EQ(printable(kName), "evil\\x1b[2J\\xc2\\x9b2J\\xe2\\x80\\xae\\x0d\nforged");
  EXPECT_EQ(printable_line({"a\n\x9b\0\x7f\xc3", 6}), R"(a\x0a\x9b\x00\x7f\xc3)");
  EXPECT_EQ(printable_line("caf\u00e9\t\u4e16 \u05d0"), "caf\u00e9\t\u4e16 \u05d0");
}

TEST(Names, InABundleStayText) {
  const ScratchDir dir;
  const std::string evil = write_bundle(dir / "a/ckpt", kName);
  const std::string other = write_bundle(dir / "b/ckpt", "other");
  expect_plain({"ckpt", "show", evil});
  expect_plain({"ckpt", "show", evil, "--json"});
  expect_plain({"ckpt", "tree", evil});
  expect_plain({"ckpt", "diff", evil, other});
  expect_plain({"ckpt", "cat", evil, kName});
  expect_plain({"ckpt", "cat", evil, "evi-[2J-2J-forged"}, 2);
  expect_plain({"ckpt", "average", "--to", dir / "mean", other, evil}, 2);
  dir.write("b/" + kName, "");
  expect_plain({"ckpt", "rm", dir / "b"}, 2);
  dir.write("a/PINNED", kName);
  expect_plain({"ckpt", "ls", dir / "a"});
  std::string data = contents(evil + ".data-00000-of-00001");
  dir.write("a/ckpt.data-00000-of-00001", data.replace(8, 1, "?"));
  expect_plain({"ckpt", "verify", evil}, 1);
}

TEST(Names, InAStateFileOrAManifestStayInTheirFolder) {
  const ScratchDir dir;
  const Path outside = write_bundle(dir / "original/ckpt-1", "outside");
  write_bundle(dir / "copy/ckpt-1", "inside");
  write_bundle(dir / "copy/ckpt-2", "other");
  for (const std::string& path : Arguments{outside, "../original/ckpt-1"}) {
    dir.write("copy/checkpoint", "model_checkpoint_path: \"" + path + "\"\n");
    EXPECT_THAT(run_troupe({"ckpt", "show", dir / "copy"}).out, HasSubstr("  inside\n"));
  }

  write_bundle(dir / "own/ckpt", "tensor");
  const std::string manifest = "files { name: \"../copy/checkpoint\" }\n";
  dir.write("own/manifest", fmt::format("{}# crc32c {:08x}\n", manifest, crc32c(manifest)));
  expect_failure(run_troupe({"ckpt", "verify", dir / "own"}), 1, "outside the checkpoint");
  const std::string forging = R"(files { name: "evil\nforged" })";
  dir.write("own/manifest", fmt::format("{}# crc32c {:08x}\n", forging, crc32c(forging)));
  expect_plain({"ckpt", "verify", dir / "own"}, 1);
}

TEST(Names, InADumpStayText) {
  namespace dumps = diagnostics;
  const ScratchDir dir;
  const dumps::Datum datum{.device = kName, .node = kName};
  const Path graph = Path(dumps::device_folder(kName)) / "_tfdbg_graph_1";
  dir.write(datum.relative_path(),
            dumps::encode_tensor(datum, HostTensor::rounded(DType::kFloat32, {}, {NAN})));
  dir.write(graph, dumps::encode_graph({{kName, kName, {kName}}}, 0));
  expect_plain({"dumps", "show", dir.path(), "--nodes"});
  expect_plain({"dumps", "first-bad", dir.path()});
  expect_plain({"dumps", "cat", dir.path(), "other"}, 2);
  expect_plain({"dumps", "cat", dir.path(), "other", "--device", "other"}, 2);
  dir.write(dumps::kNotesFileName, dumps::to_json_text(dumps::DumpNotes{.fault = {{.op = kName}}}));
  expect_plain({"dumps", "first-bad", dir.path()});
  dir.write(graph, dumps::encode_graph({{"other"}}, 0));
  expect_plain({"dumps", "show", dir.path()}, 1);
}

TEST(Names, InAModelsFolderStayTextAndStayInside) {
  const ScratchDir dir;
  const std::string config = R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 1,
                                 "vocab_size": 256, "n_positions": 8})";
  const auto generate = Arguments{"generate", dir / "model", "--prompt", "a"};
  dir.write("model/config.json", config);
  dir.write("model/tokenizer.json", R"({"model": {"merges": [], "vocab": {"a": 0}}})");
  dir.write("outside", bytes_of(std::uint64_t{2}) + "{}");
  for (const std::string& file : Arguments{"../outside", dir / "outside"}) {
    dir.write("model/model.safetensors.index.json", R"({"weight_map": {"a": ")" + file + "\"}}");
    expect_failure(run_troupe(generate), 2, "not the name of a file in its folder");
  }
  dir.write("model/model.safetensors.index.json",
            R"({"weight_map": {"a": ")" + kNameInJson + "\"}}");
  expect_plain(generate, 2);

  const std::string header =
      "{\"" + kNameInJson + R"(": {"dtype": "F4", "shape": [], "data_offsets": [0, 0]}})";
  dir.write("model/model.safetensors", bytes_of(header.size()) + header);
  expect_plain(generate, 2);
  dir.write("model/config.json", R"({"model_type": ")" + kNameInJson + "\"}");
  expect_plain(generate, 2);
  dir.write("model/config.json", config + std::string(1 << 20, ' '));
  expect_failure(run_troupe(generate), 2, "limit of 1 MiB");

  const std::string tokenizer =
      dir.write("tokenizer.json", R"({"normalizer": {"type": ")" + kNameInJson + "\"}}");
  expect_plain({"tokenize", tokenizer, dir.write("a.txt", "a"), "--ids"}, 2);
}

}  // namespace
}  // namespace troupe::fuzz
