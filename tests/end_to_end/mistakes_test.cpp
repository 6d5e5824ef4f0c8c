// Slips that must cost neither a checkpoint nor a right number.
#include <csignal>

#include "tests/end_to_end/expectations.h"
#include "tests/support/token_shards.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
constexpr int kBadInput = 2;

TEST(Mistakes, ACheckpointUnderAnotherStepsNameIsRefused) {
  const TrainingRun run({"checkpoint.keep=1"});
  run.train({"train.steps=3"});
  expect_failure(run_troupe({"ckpt", "average", "--to", run.checkpoint(99), run.dir(), run.dir()}),
                 kBadInput, "wrong name for a checkpoint of step 3");
  fs::copy(run.checkpoint(3), run.checkpoint(99));
  expect_failure(run.try_train({"train.steps=6"}), kBadInput,
                 "wrong name for a checkpoint of step 3");
  EXPECT_THAT(run.steps(), ElementsAre(3, 99));
}

TEST(Mistakes, ACopyMadeDuringAJobDoesNotDisplaceItsSaves) {
  const TrainingRun other;
  other.train({"train.steps=1"});
  const TrainingRun run({kEndless, "checkpoint.keep=1"});
  Process job(run.command());
  job.await_text("tokens/s");
  fs::copy(other.checkpoint(1), run.checkpoint(999'999'999));
  kill(job.pid(), SIGUSR1);
  job.wait();
  EXPECT_THAT(run.steps(), ElementsAre(std::ssize(run.metrics()), 999'999'999));
}

TEST(Mistakes, ACheckpointOrAFileIsNoRunFolder) {
  const TrainingRun run({"train.steps=2"});
  run.train();
  const std::vector<std::string> before = listing(run.checkpoint(2));
  expect_failure(run.try_train({"run.dir=" + run.checkpoint(2).string()}), kBadInput,
                 "is a checkpoint, not a run");
  EXPECT_EQ(listing(run.checkpoint(2)), before);
  expect_failure(run.try_train({"run.dir=" + run.text_file}), kBadInput, "is a file, not a folder");
}

TEST(Mistakes, APublishedModelsFolderIsNoRunFolder) {
  const TrainingRun run({"train.steps=1"});
  run.train();
  const Path model = run.files / "model";
  ASSERT_EQ(run_troupe({"export", run.dir(), model}).code, 0);
  const std::vector<std::string> before = listing(model);
  expect_failure(run.try_train({"run.dir=" + model.string()}), kBadInput, "as model.init_from");
  EXPECT_EQ(listing(model), before);
  EXPECT_THAT(run.train().out, HasSubstr("no step is left; to go on, raise train.steps"));
}

TEST(Mistakes, ARunWhoseCheckpointsWerePurgedOrUnmountedNeverStartsOver) {
  const TrainingRun run({"train.steps=4"});
  run.train({stop_at(2)});
  fs::remove(run.checkpoint(2) / "manifest");
  fs::remove(run.checkpoint(2) / "ckpt.index");
  expect_failure(run.try_train(), 1, "no whole checkpoint");
  fs::remove_all(run.checkpoint(2));
  fs::create_directory_symlink(run.files / "unmounted", run.checkpoint(2));
  expect_failure(run.try_train(), 1, "checkpoint_2");
  EXPECT_EQ(run.metrics().size(), 2);
}

TEST(Mistakes, AUsersFileCalledCheckpointIsKept) {
  const TrainingRun run;
  run.files.write("run/checkpoint", "precious");
  run.train({"train.steps=3", "checkpoint.every_steps=1"});
  std::vector<std::string> kept;
  for (const std::string& name : listing(run.dir())) {
    if (name.starts_with("checkpoint.kept-")) kept.push_back(contents(run.dir() / name));
  }
  EXPECT_THAT(kept, ElementsAre("precious"));
}

TEST(Mistakes, ARunsLengthMustFitWhatItHasDone) {
  const TrainingRun run;
  run.train({"train.steps=4"});
  expect_failure(run.try_train({"train.steps=3"}), kBadInput, "the checkpoint is at step 4");
  EXPECT_THAT(run.train({"train.steps=8", "train.batch_size=5"}).out,
              HasSubstr("the learning rate jumps from"));
  expect_failure(run.try_train({"train.epochs=1", "train.batch_size=5"}), kBadInput,
                 "train.epochs cannot count");
}

TEST(Mistakes, WeightsNeedTheirOwnTokensAndHeads) {
  const TrainingRun source({"train.steps=1", "model.width=16", "model.heads=2", "model.vocab=256"});
  source.train({"data.train=" +
                source.files.write("a.bin", token_shard(std::vector<std::uint16_t>(99, 7)))});
  const std::string cause = "trained on a GPT-2 token shard, and this data is plain text";
  expect_failure(
      run_troupe({"eval", source.dir(), "run.device=cpu", "data.eval=" + source.text_file}),
      kBadInput, cause);
  const TrainingRun run({"model.init_from=" + source.dir().string(), "model.width=16"});
  expect_failure(run.try_train({"model.heads=2"}), kBadInput, cause);
  expect_failure(run.try_train({"model.heads=4", "model.kv_heads=4",
                                "data.train=" + (source.files / "a.bin").string()}),
                 kBadInput, "were trained with 2");
}

TEST(Mistakes, HeldOutDataThatHasChangedIsNotScoredAsIfItHadNot) {
  const TrainingRun run({"train.steps=1", "data.eval_fraction=0.1"});
  run.train();
  run.files.write("book.txt", sample_text(5000));
  expect_failure(run_troupe({"eval", run.dir(), "run.device=cpu"}), kBadInput, "has changed");
}

TEST(Mistakes, LossesOverDifferentExamplesAreNotRankedTogether) {
  const TrainingRun run({"train.steps=40", "optimizer.schedule=constant", "data.eval_fraction=0.1",
                         "train.eval_every=10", "checkpoint.keep_best=1", "checkpoint.keep=1"});
  run.train({stop_at(20), "train.eval_steps=1"});
  run.train({stop_at(30), "train.eval_steps=0", "optimizer.lr=3"});
  EXPECT_THAT(run.steps(), ElementsAre(20, 30));
  EXPECT_THAT(run_troupe({"eval", run.dir().string() + "@best", "run.device=cpu"}).out,
              HasSubstr("checkpoint_30: "));
}

TEST(Mistakes, AnEvaluationThatOutlastsTheTimeLimitDoesNotHoldTheRun) {
  const ScratchDir files;
  const TrainingRun run(
      {"train.steps=2", "data.eval=" + files.write("long.txt", sample_text(4'000'000))});
  Process job(run.command());
  job.await_text("tokens/s");
  kill(job.pid(), SIGTERM);
  job.wait();
  EXPECT_THAT(run.try_train({"run.time_limit=1"}).err, HasSubstr("step 2 stays unevaluated"));
}

TEST(Mistakes, SavesOfRuinedWeightsPushOutNoHealthyCheckpoint) {
  const TrainingRun run({"train.steps=60", "checkpoint.every_steps=5", "checkpoint.keep=1",
                         "optimizer.schedule=constant"});
  run.train({stop_at(5)});
  EXPECT_EQ(run.try_train({"optimizer.lr=1e25", "debug.on_nan=skip"}).code, 3);
  EXPECT_THAT(run.steps(), testing::IsSupersetOf({5, 10}));
}

TEST(Mistakes, DataThatIsCutDuringAJobIsNamedAsTheCause) {
  const TrainingRun run({kEndless});
  Process job(run.command());
  job.await_text("tokens/s");
  fs::resize_file(run.text_file, 0);
  expect_failure(job.wait(), 128 + SIGBUS, "a data file was cut short");
}

}  // namespace
}  // namespace troupe
