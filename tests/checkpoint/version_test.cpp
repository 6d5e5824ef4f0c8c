// Every release must resume fixtures/version_1. Never write it again, and never change the numbers
// here: they are those of the release that wrote it.
#include <fmt/format.h>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/state_graph.h"
#include "core/checksum.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/end_to_end/expectations.h"

namespace troupe::checkpoint {
namespace {

class Version1 : public testing::Test {
 protected:
  Version1() {
    std::filesystem::copy(TROUPE_FIXTURES "/version_1", dir_.path(),
                          std::filesystem::copy_options::recursive);
  }

  /// In the copy, as its settings have relative paths.
  [[nodiscard]] Outcome run(const Arguments& arguments, int ranks = kAlone) const {
    return Process(Arguments{"env", "-C", dir_.path()} + troupe_command(arguments, ranks)).wait();
  }

  void expect_to_finish_as_it_did(int ranks) {
    const Metrics before = read_metrics(fs_, run_);
    const Outcome outcome = run({"train", "run/config.toml", stop_at(0)}, ranks);
    ASSERT_EQ(outcome.code, 0) << outcome;
    Metrics metrics = read_metrics(fs_, run_);
    ASSERT_EQ(metrics.size(), 12);
    for (std::size_t line = 0; line < before.size(); ++line) {
      for (const auto& [name, value] : before[line]) EXPECT_EQ(metrics[line][name], value) << name;
    }
    metrics.erase(metrics.begin(), metrics.begin() + 6);
    const auto near = [](const std::vector<double>& values) {
      return Pointwise(DoubleNear(2e-5), values);
    };
    EXPECT_THAT(column(metrics, "loss"),
                near({5.0615667, 5.0234938, 5.0016484, 4.8345087, 4.8034433, 4.8699543}));
    EXPECT_THAT(column(metrics, "grad_norm"),
                near({1.0793900, 0.9909489, 1.0396957, 0.9983959, 1.1614515, 0.9341854}));
    EXPECT_THAT(column(metrics, "eval_loss"), near({4.8655845, 4.7985596}));
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
  Path run_ = dir_ / "run";
};

TEST_F(Version1, RestoresEveryWeightAndMomentExactly) {
  RestoreRequest request{.prefix = run_ / "checkpoint_6/ckpt", .layout = {.slots = {"m", "v"}}};
  const BundleReader bundle(fs_, request.prefix);
  std::map<std::string, std::vector<float>> values;
  for (const std::string& key : bundle.names()) {
    if (!key.starts_with("model/") || is_slot_key(key)) continue;
    const std::string path = key.substr(6, key.find("/.ATTRIBUTES") - 6);
    const Shape& shape = bundle.entry(key).shape;
    request.layout.variables.push_back({path, shape});
    for (const char* slot : {"", "m", "v"}) {
      std::vector<float>& tensor = values[tensor_key(path, slot)];
      tensor.resize(element_count(shape));
      request.pieces.push_back({path, slot, {0, shape.front()}, tensor.data()});
    }
  }
  restore_state(fs_, request);
  std::uint32_t crc = 0;
  for (const auto& [key, tensor] : values) crc = crc32c(std::as_bytes(std::span(tensor)), crc);
  EXPECT_EQ(values.size(), 48);
  EXPECT_EQ(crc, 0x6AA1058C);

  const Metadata metadata = read_metadata(fs_, run_ / "checkpoint_6");
  EXPECT_EQ(metadata.step, 6);
  EXPECT_EQ(metadata.update_count, 6);
  EXPECT_THAT(metadata.data_state, StartsWith("position 18\n"));
}

TEST_F(Version1, ComesThroughAStepOfNoSizeWithTheSameWeights) {
  const Outcome outcome =
      run({"train", "run/config.toml", stop_at(7), "optimizer.lr=1e-30", "optimizer.min_lr=0"});
  ASSERT_EQ(outcome.code, 0) << outcome;
  const State after = read_state(fs_, run_, 7);
  for (const auto& [key, tensor] : read_state(fs_, run_, 6)) {
    if (!key.starts_with("model/") || is_slot_key(key)) continue;
    EXPECT_TRUE(after.at(key) == tensor) << key;
  }
}

TEST_F(Version1, ResumesAlone) { expect_to_finish_as_it_did(kAlone); }

TEST_F(Version1, ResumesOnMoreRanksThanWroteIt) { expect_to_finish_as_it_did(3); }

TEST_F(Version1, IsLeftAloneOnceANewerReleaseHasSaved) {
  std::filesystem::copy(run_ / "checkpoint_6", run_ / "checkpoint_9");
  const std::string manifest = "format_version: 2\nstep: 9\nnovelty { kind: NEW }\n";
  dir_.write("run/checkpoint_9/manifest",
             fmt::format("{}# crc32c {:08x}\n", manifest, crc32c(manifest)));
  // What a job would otherwise tidy away or rewrite on its way in.
  dir_.write("run/console.key", "a dead job's");
  const auto before = tree_of(fs_, dir_.path());

  for (const Arguments& command : std::vector<Arguments>{
           {"train", "run/config.toml", stop_at(0)},
           {"train", "run.dir=new", "run.branch_from=run"},
           {"train", "run.dir=new", "model.init_from=run", "data.train=book.txt"},
           {"eval", "run"},
           {"generate", "run", "--prompt", "a"},
           {"export", "run", "new"},
           {"ckpt", "verify", "run"},
           {"ckpt", "rewind", "run", "6"},
           {"ckpt", "average", "--to", "new", "run@6", "run@9"}}) {
    SCOPED_TRACE(fmt::format("{}", fmt::join(command, " ")));
    expect_failure(run(command), 2, "format version 2, and this troupe reads only up to 1");
    EXPECT_TRUE(tree_of(fs_, dir_.path()) == before);
  }
}

}  // namespace
}  // namespace troupe::checkpoint
