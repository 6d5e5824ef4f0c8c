// `troupe dumps`, and what real TensorFlow and TensorBoard make of a run's files.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

using Json = nlohmann::json;

constexpr const char* kTensorFlowsDump = TROUPE_TESTS_DIR "/diagnostics/fixtures/tfdbg/dump";

Outcome dumps(const Arguments& arguments) { return run_troupe(Arguments{"dumps"} + arguments); }

Json json_of(const Arguments& arguments) {
  const Outcome outcome = dumps(arguments + Arguments{"--json"});
  EXPECT_EQ(outcome.code, 0) << outcome;
  return Json::parse(outcome.out);
}

std::int64_t bytes_under(const Path& folder) {
  std::int64_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += static_cast<std::int64_t>(entry.file_size());
  }
  return bytes;
}

TEST(DumpsCommand, ReadsTensorFlowsDump) {
  const Json shown = json_of({"show", kTensorFlowsDump, "--nodes"});
  const std::string second = "/job:localhost/replica:0/task:0/device:CPU:1";
  EXPECT_EQ(shown["devices"][1], second);
  EXPECT_EQ(shown["t0"], 1798866229270611);
  EXPECT_EQ(shown["size"], 12);
  EXPECT_EQ(shown["inf_or_nan"].size(), 4);
  EXPECT_EQ(shown["nodes"][second]["loss/rows"]["op"], "Unpack");
  EXPECT_THAT(
      dumps({"show", kTensorFlowsDump}).out,
      HasSubstr("loss/log:0:DebugIdentity  float32 [2, 2]  0 to 1.386, 1 infinite, 1 NaN\n"));

  EXPECT_EQ(json_of({"first-bad", kTensorFlowsDump}),
            Json({{"device", second},
                  {"node", "loss/log"},
                  {"op", "Log"},
                  {"step", -1},
                  {"watch_key", "loss/log:0:DebugIdentity"}}));
  EXPECT_EQ(dumps({"cat", kTensorFlowsDump, "layer_0/w:0:DebugIdentity"}).out, "1 0\n0 -1\n");
  EXPECT_EQ(json_of({"cat", kTensorFlowsDump, "loss/as_bfloat16"})["values"],
            Json::array({"-inf", "nan"}));
  EXPECT_EQ(dumps({"cat", kTensorFlowsDump, "loss/as_bfloat16", "--raw"}).out.substr(0, 2),
            "\x80\xFF");
}

TEST(DumpsCommand, SaysWhatIsWrongWithARequestOrAFile) {
  const ScratchDir scratch;
  expect_failure(dumps({"show", scratch / "none"}), 2, "does not exist");
  expect_failure(dumps({"show", scratch.write("other/file", "")}), 2, "is not a folder");
  expect_failure(dumps({"first-bad", scratch / "other"}), 2, "holds no dump");
  expect_failure(dumps({"cat", kTensorFlowsDump, "loss/lgo"}), 2, "did you mean 'loss/log:0");
  expect_failure(dumps({"cat", kTensorFlowsDump, "label", "--device", "7"}), 2,
                 "invalid device name");
  scratch.write("cut/_tfdbg_device_,cpu_0/a\x1b[2J_0_DebugIdentity_5", "\x2a\x7f");
  const Outcome cut = dumps({"show", scratch / "cut"});
  expect_failure(cut, 1, "is damaged");
  EXPECT_THAT(cut.out + cut.err, Not(HasSubstr("\x1b")));
  for (const char* command : {"show", "first-bad", "cat"}) {
    EXPECT_THAT(dumps({command, "--help"}).out, HasSubstr("--json"));
  }
}

TEST(Watching, KeepsAllDumpsOfARunWithinTheLimit) {
  const TrainingRun run(
      {"train.steps=4", "debug.watch=*", "debug.max_dump_mb=1", "train.micro_batch_size=2"});
  EXPECT_THAT(run.train({}, 2).err, HasSubstr("debug.max_dump_mb left no room for"));
  EXPECT_LE(bytes_under(run.dir() / "dumps"), 1 << 20);
  const Json shown = json_of({"show", run.dir()});
  EXPECT_EQ(shown["devices"].size(), 2);
  EXPECT_EQ(shown["left_out"].size(), 2);
  EXPECT_EQ(json_of({"first-bad", run.dir()})["node"], nullptr);
  expect_failure(dumps({"cat", run.dir(), "embedding"}), 2, "is on several devices");
  EXPECT_EQ(json_of({"cat", run.dir(), "embedding", "--device", "1"})["shape"],
            Json::array({32, 24}));
}

/// Is rewound once and resumed twice, and ends with an overflow in step 8 that a huge learning rate
/// causes.
void train_with_setbacks(const TrainingRun& run) {
  run.train({stop_at(6), "debug.watch=*", "debug.watch_every=5", "train.micro_batch_size=2",
             "train.recompute=true"},
            3);
  ASSERT_EQ(run_troupe({"ckpt", "rewind", run.dir(), "4", "--skip-batches", "1"}).code, 0);
  run.train({stop_at(6), "debug.watch=gradients", "debug.watch_every=6", "train.precision=bf16"},
            2);
  expect_failure(run.try_train({"optimizer.lr=1e25"}, 3), 3, "step 8 is not finite");
}

Arguments eventful_settings() {
  return {"train.steps=20",      "checkpoint.every_steps=2", "checkpoint.keep=9",
          "train.eval_every=3",  "data.eval_fraction=0.02",  "optimizer.schedule=constant",
          "train.precision=fp32"};
}

TEST(Forensics, NameTheFirstOpThatHugeWeightsOverflow) {
  const TrainingRun run({"train.steps=5", "optimizer.lr=1e25", "optimizer.schedule=constant"});
  const Outcome outcome = run.try_train({}, 3);
  expect_failure(outcome, 3, "linear in blocks/0/qkv (forward pass, rank 0 on ");
  const Json fault = json_of({"first-bad", run.dir()});
  EXPECT_EQ(fault["device"], "/job:worker/replica:0/task:0/device:CPU:0");
  EXPECT_EQ(fault["node"], "rank_0/blocks/0/qkv");
  EXPECT_EQ(fault["op"], "linear");
  EXPECT_EQ(fault["step"], 2);
  EXPECT_EQ(fault["also_on_ranks"], Json::array({1, 2}));
  EXPECT_THAT(outcome.err, HasSubstr(dumps({"first-bad", run.dir()}).out));
}

TEST(RealTensorFlow, LoadsDumpsAndServesEventsAfterResumes) {
  const char* python = std::getenv("TROUPE_TF_PYTHON");
  if (python == nullptr) GTEST_SKIP() << "TROUPE_TF_PYTHON names no Python with TensorFlow";
  const TrainingRun run(eventful_settings());
  train_with_setbacks(run);
  const Outcome checked =
      Process(Arguments{python, TROUPE_TESTS_DIR "/end_to_end/tensorflow_debug_check.py", run.dir(),
                        troupe_command({}).front()})
          .wait();
  EXPECT_EQ(checked.code, 0) << checked;
  EXPECT_THAT(checked.out, HasSubstr("checked step_5 step_6 step_8"));
}

}  // namespace
}  // namespace troupe
