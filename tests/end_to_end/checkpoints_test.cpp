// What a run saves and keeps, and the ways to go on from it.
#include <fstream>

#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

using testing::SizeIs;

void flip_a_byte(const Path& file) {
  std::string bytes = contents(file);
  bytes[bytes.size() / 4] ^= 1;
  std::ofstream(file) << bytes;
}

void cut_short(const Path& file) {
  std::filesystem::resize_file(file, std::filesystem::file_size(file) / 2);
}

TEST(Retention, KeepsTheNewestAndThePinnedAndWhatItDidNotWrite) {
  const TrainingRun run({"train.steps=60", "checkpoint.every_steps=5"});
  run.train({stop_at(20)}, 2);
  EXPECT_THAT(run.steps(), ElementsAre(10, 15, 20));

  run.files.write("run/checkpoint_10/PINNED", "");
  const std::string notes = run.files.write("run/checkpoint_notes/todo.txt", "mine");
  run.train({stop_at(40), "checkpoint.keep=2"}, 2);
  EXPECT_THAT(run.steps(), ElementsAre(10, 35, 40));

  std::filesystem::remove(run.checkpoint(10) / "PINNED");
  run.train();
  EXPECT_THAT(run.steps(), ElementsAre(55, 60));
  EXPECT_EQ(contents(notes), "mine");
}

TEST(Retention, SavesAndKeepsEveryNthStep) {
  const TrainingRun run;
  run.train({"train.steps=25", "checkpoint.keep_every=7", "checkpoint.every_steps=2",
             "checkpoint.keep=2"});
  EXPECT_THAT(run.steps(), ElementsAre(7, 14, 21, 24, 25));
}

TEST(Retention, KeepsTheBestAcrossResumes) {
  const TrainingRun run({"train.steps=40", "optimizer.schedule=constant", "data.eval_fraction=0.02",
                         "train.eval_every=10", "checkpoint.keep_best=1", "checkpoint.keep=1"});
  run.train({stop_at(20)});
  run.train({"optimizer.lr=3"});
  const std::vector<double> losses = column(run.metrics(), "eval_loss");
  ASSERT_EQ(std::ranges::min_element(losses) - losses.begin(), 1);
  EXPECT_THAT(run.steps(), ElementsAre(20, 40));
  EXPECT_THAT(run_troupe({"eval", run.dir().string() + "@best", "run.device=cpu"}).out,
              HasSubstr("checkpoint_20: "));
}

TEST(Retention, KeepsTheNewestDataStatesAndStillResumesWithoutOne) {
  const Arguments settings = {"train.steps=9", "checkpoint.every_steps=3",
                              "checkpoint.keep_dataset=1"};
  const TrainingRun reference(settings);
  const TrainingRun run(settings);
  reference.train();
  run.train();
  EXPECT_THAT(listing(run.checkpoint(6)), Not(Contains(StartsWith("train_ds"))));
  EXPECT_THAT(listing(run.checkpoint(9)), Contains(StartsWith("train_ds")));

  std::filesystem::remove_all(run.checkpoint(9));
  run.train();
  expect_same_bits(run, reference, 9);
}

TEST(Saving, GoesByTheClockToo) {
  const TrainingRun run({kEndless});
  Process job(run.command({"checkpoint.every_minutes=0.002", "checkpoint.keep=100"}, 2));
  job.await("two timed saves", [&] { return run.steps().size() >= 2; });
  job.kill_all();
  const std::int64_t step = run.steps()[1];
  const TrainingRun reference({kEndless});
  reference.train({stop_at(step)}, 2);
  EXPECT_THAT(differences(run.state(step), reference.state(step)), IsEmpty());
}

TEST(Saving, LeavesTheWorkersFoldersIfAsked) {
  const TrainingRun run({"train.steps=4", "checkpoint.delete_old_dirs=false"});
  run.train({stop_at(2)}, 2);
  EXPECT_THAT(listing(run.checkpoint(2)), testing::IsSupersetOf({"worker_0", "worker_1"}));
  run.train({"checkpoint.keep=1"});
  EXPECT_THAT(run.steps(), ElementsAre(4));
}

TEST(Resuming, SetsADamagedCheckpointAsideAndGoesOnFromTheOneBefore) {
  const Arguments settings = {"train.steps=12", "checkpoint.every_steps=4"};
  const TrainingRun reference(settings);
  reference.train({}, 2);
  for (const auto& [file, damage] : {std::pair{"ckpt.data-00001-of-00002", &flip_a_byte},
                                     {"ckpt.data-00000-of-00002", &cut_short},
                                     {"ckpt.index", &flip_a_byte},
                                     {"config.toml", &cut_short}}) {
    SCOPED_TRACE(file);
    const TrainingRun run(settings);
    run.train({stop_at(8)}, 2);
    damage(run.checkpoint(8) / file);
    const Outcome outcome = run.train({}, 2);
    EXPECT_EQ(count_of(outcome.err, "checkpoint_8 is damaged"), 1) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(file));
    EXPECT_THAT(outcome.out, HasSubstr("resuming from " + run.checkpoint(4).string()));
    EXPECT_THAT(listing(run.dir() / "set-aside"), ElementsAre(StartsWith("checkpoint_8")));
    expect_same_bits(run, reference, 12);
  }
}

TEST(Resuming, NeverStartsOverWhenAllCheckpointsAreDamaged) {
  const TrainingRun run({"train.steps=12", "checkpoint.every_steps=4"});
  run.train({stop_at(8)});
  for (const int step : {4, 8}) flip_a_byte(run.checkpoint(step) / "ckpt.data-00000-of-00001");
  expect_failure(run.try_train({}, 2), 1, "no whole checkpoint");
  EXPECT_THAT(run.steps(), ElementsAre(4, 8));
  EXPECT_THAT(run.metrics(), SizeIs(8));
}

TEST(Resuming, RefusesAnotherModelOrOtherDataWithTheDifference) {
  const TrainingRun run({"train.steps=8"});
  run.train({stop_at(4)});
  const std::string config = contents(run.dir() / "config.toml");
  expect_failure(run.try_train({"model.layers=3"}, 2), 2, "model.layers: 2 -> 3");
  expect_failure(run.try_train({"run.seed=1"}), 2, "run.seed: 0 -> 1");
  flip_a_byte(run.text_file);
  expect_failure(run.try_train({}, 2), 2, "other data");
  EXPECT_EQ(contents(run.dir() / "config.toml"), config);
  EXPECT_THAT(run.steps(), ElementsAre(4));
  EXPECT_THAT(run.metrics(), SizeIs(4));
}

TEST(Resuming, AnnouncesALongerRunAndANewPolicyAndKnowsMovedData) {
  const TrainingRun run;
  run.train({"train.steps=4"});
  const Path moved = run.files / "moved.txt";
  std::filesystem::rename(run.text_file, moved);
  const Outcome outcome =
      run.train({"train.steps=8", "checkpoint.keep=1", "data.train=" + moved.string()}, 2);
  EXPECT_EQ(count_of(outcome.out, "train.steps: 4 -> 8"), 1);
  EXPECT_EQ(count_of(outcome.out, "checkpoint.keep: 3 -> 1"), 1);
  EXPECT_THAT(run.steps(), ElementsAre(8));
}

TEST(Rewinding, GoesBackAndSkipsBatchesOnceHoweverOftenTheJobRestarts) {
  // With a rate of 0 a step's loss tells which batch it had.
  const TrainingRun run({"train.steps=12", "optimizer.lr=0", "checkpoint.every_steps=4"});
  run.train();
  const std::vector<double> batch = column(run.metrics(), "loss");
  ASSERT_EQ(run_troupe({"ckpt", "rewind", run.dir(), "4", "--skip-batches", "3"}).code, 0);
  EXPECT_THAT(run.steps(), ElementsAre(4));

  EXPECT_THAT(run.train({stop_at(4)}).out, HasSubstr("skipping 3 batches"));
  run.train({stop_at(6)});
  EXPECT_THAT(run.train({stop_at(9)}).out, Not(HasSubstr("skipping")));
  EXPECT_THAT(column(run.metrics(), "loss"),
              ElementsAre(batch[0], batch[1], batch[2], batch[3], batch[7], batch[8], batch[9],
                          batch[10], batch[11]));
  EXPECT_THAT(listing(run.dir() / "set-aside"), SizeIs(2));
  EXPECT_EQ(count_of(contents(run.dir() / "logs/attempt-0002.undone-metrics.jsonl"), "\n"), 8);
}

TEST(Branching, GoesOnAsTheSourceWouldAndNeverNeedsItAgain) {
  const TrainingRun source({"train.steps=12", "model.dropout=0.1", "checkpoint.every_steps=4"});
  source.train();
  const State expected = source.state(12);

  const TrainingRun branch({"run.branch_from=" + source.dir().string() + "@4"});
  expect_failure(branch.try_train({"train.steps=4"}), 2, "nothing to do");
  expect_failure(branch.try_train({"model.width=48"}), 2, "model.width");
  branch.train({stop_at(4)});
  EXPECT_THAT(differences(branch.state(4), source.state(4)), IsEmpty());
  std::filesystem::remove_all(source.dir());
  branch.train();
  EXPECT_THAT(differences(branch.state(12), expected), IsEmpty());
  EXPECT_THAT(column(branch.metrics(), "step"), ElementsAre(5, 6, 7, 8, 9, 10, 11, 12));
}

TEST(Branching, CoolsDownOnASchedule) {
  const TrainingRun source({"train.steps=8", "optimizer.schedule=constant"});
  source.train();
  const TrainingRun branch({"run.branch_from=" + source.dir().string()});
  branch.train(
      {"train.steps=12", "optimizer.schedule=wsd", "optimizer.decay_steps=4", "optimizer.min_lr=0"},
      2);
  EXPECT_THAT(column(branch.metrics(), "lr"),
              Pointwise(DoubleNear(1e-12), {0.01, 0.0075, 0.005, 0.0025}));
}

TEST(InitFrom, TakesTheWeightsAloneAndOnlyOnce) {
  const TrainingRun source;
  source.train({"train.steps=60"}, 2);

  const TrainingRun run({"model.init_from=" + source.dir().string(), "train.steps=2",
                         "optimizer.lr=0", "optimizer.beta1=0.999", "optimizer.beta2=0.999"});
  expect_failure(run.try_train({"model.layers=3"}, 2), 2, "blocks/2");
  run.train({stop_at(1)}, 3);
  EXPECT_LT(run.metrics().at(0).at("loss"), 3);

  const State from = source.state(60);
  int weights = 0;
  for (const auto& [name, tensor] : run.state(1)) {
    if (tensor.dtype != DType::kFloat32) continue;
    const bool is_slot = count_of(name, "OPTIMIZER_SLOT") > 0;
    EXPECT_EQ(tensor == from.at(name), !is_slot) << name;
    weights += is_slot ? 0 : 1;
    // One step fills a cleared moment with a thousandth of a gradient whose norm is at most 1.
    for (std::int64_t i = 0; is_slot && i < tensor.view().number_count(); ++i) {
      ASSERT_LE(std::abs(tensor.view().number(i)), 1e-3) << name;
    }
  }
  EXPECT_EQ(weights, 28);

  std::filesystem::remove_all(source.dir());
  EXPECT_THAT(run.train().out, HasSubstr("resuming from"));
}

TEST(InitFrom, SaysWhatASmallerModelLeavesUnused) {
  const TrainingRun source({"train.steps=1"});
  source.train();
  const TrainingRun run({"model.init_from=" + source.checkpoint(1).string(), "train.steps=1"});
  EXPECT_THAT(run.train({"model.layers=1"}).err, testing::ContainsRegex("blocks.1.attention"));
}

}  // namespace
}  // namespace troupe
