// Muon in whole runs. tests/compute/muon_test.cpp has its arithmetic.
#include <gmock/gmock.h>

#include "tests/support/training_run.h"
#include "training/journal.h"

namespace troupe {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;

Arguments with_muon(const Arguments& settings) {
  return Arguments{"optimizer.name=muon", "train.steps=6"} + settings;
}

TEST(MuonRun, ResumesBitForBitAndAWatcherChangesNothing) {
  const Arguments settings = with_muon({"train.precision=bf16", "model.dropout=0.1"});
  const TrainingRun straight(settings);
  straight.train({}, 2);
  const TrainingRun stopped(settings);
  stopped.train({"train.stop_at=3", "debug.watch=*", "debug.watch_every=3"}, 2);
  stopped.train({}, 2);
  EXPECT_THAT(differences(stopped.state(6), straight.state(6)), IsEmpty());
  // A hidden matrix's update shows the weights and one slot.
  const std::string shown = run_troupe({"dumps", "show", stopped.dir()}).out;
  EXPECT_THAT(shown, HasSubstr("optimizer/blocks/0/qkv/weight:1:"));
  EXPECT_THAT(shown, testing::Not(HasSubstr("optimizer/blocks/0/qkv/weight:2:")));
}

TEST(MuonRun, EveryKindOfModelMovesToOtherRanksWithTheSameLosses) {
  const Arguments problem = {"data.train=", "data.problem=algorithmic_reverse_binary40_test",
                             "train.eval_steps=1"};
  for (const Arguments& model :
       {Arguments{"model.hparams=llama-tiny", "model.kv_heads=1", "model.ffn=50"},
        problem + Arguments{"model.name=t5", "model.ffn=50"},
        problem + Arguments{"model.name=lstm_seq2seq", "model.heads=1"}}) {
    const Arguments settings = with_muon(model + Arguments{"train.precision=fp32"});
    const TrainingRun alone(settings);
    alone.train();
    const TrainingRun moved(settings);
    moved.train({"train.stop_at=3", "parallel.shard=full"}, 3);
    moved.train({"run.threads=2"});
    EXPECT_THAT(column(moved.metrics(), "loss"),
                Pointwise(DoubleNear(1e-4), column(alone.metrics(), "loss")))
        << testing::PrintToString(model);
  }
}

TEST(MuonRun, ARateFromTheConsoleBeforeAnyCheckpointKeepsThePresetsOptimizer) {
  const TrainingRun run;
  training::add_to_journal(
      local_file_system(), run.dir(),
      {.event = "lr", .step = 0, .values = {{"optimizer.lr", 0.5}, {"optimizer.min_lr", 0.0}}});
  const Outcome outcome =
      run_troupe({"train", "run.dir=" + run.dir().string(), "data.train=" + run.text_file,
                  "run.threads=1", "model.layers=1", "train.batch_size=1", "train.steps=1"});
  ASSERT_EQ(outcome.code, 0) << outcome;
  const std::string settings = read_file(local_file_system(), run.dir() / "config.toml");
  EXPECT_THAT(settings, HasSubstr("name = \"muon\"\nlr = 0.5\n"));
}

}  // namespace
}  // namespace troupe
