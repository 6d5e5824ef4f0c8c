// A run is a function of its settings, whatever ranks take it and wherever it is interrupted.
#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

constexpr double kRounding = 2e-5;

Arguments exact_settings() {
  return {"train.precision=fp32", "model.dropout=0.1", "data.eval_fraction=0.02",
          "train.eval_every=4", "train.steps=12"};
}

void expect_same_to_rounding(const Metrics& metrics, const Metrics& reference) {
  for (const char* field : {"step", "loss", "lr", "grad_norm", "eval_loss"}) {
    EXPECT_THAT(column(metrics, field), Pointwise(DoubleNear(kRounding), column(reference, field)))
        << field;
  }
}

TEST(Training, LearnsOnTwoRanksAndLeavesTheDocumentedFolder) {
  const TrainingRun run;
  const Outcome outcome = run.train({"train.steps=300"}, 2);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, testing::ContainsRegex("step 1/300  loss 5.*tokens/s.*left"));
  EXPECT_EQ(count_of(outcome.out, "finished at step 300"), 1);
  EXPECT_THAT(outcome.out, Not(HasSubstr("\x1b")));

  EXPECT_THAT(listing(run.dir()),
              ElementsAre("checkpoint", "checkpoint_300", "config.toml",
                          StartsWith("events.out.tfevents."), "journal", "logs", "metrics.jsonl"));
  EXPECT_THAT(listing(run.checkpoint(300)),
              ElementsAre("ckpt.data-00000-of-00002", "ckpt.data-00001-of-00002", "ckpt.index",
                          "config.toml", "manifest", "train_ds-00000-of-00001"));
  EXPECT_THAT(contents(run.dir() / "config.toml"), HasSubstr("width = 24"));
  EXPECT_THAT(contents(run.dir() / "logs/attempt-0001.log"), HasSubstr("finished at step 300"));

  const Metrics metrics = run.metrics();
  std::vector<double> steps(300);
  std::iota(steps.begin(), steps.end(), 1);
  ASSERT_EQ(column(metrics, "step"), steps);
  EXPECT_NEAR(metrics.front().at("loss"), std::log(256), 0.1);
  EXPECT_LT(metrics.back().at("loss"), 1.5);  // Letter frequencies alone give 2.8.
  EXPECT_NEAR(metrics[50].at("tokens_per_s") * metrics[50].at("step_ms"), 7 * 16 * 1000, 1e-3);
}

TEST(Training, GivesTheSameLossesOnAnyRanksAndMicroBatches) {
  const TrainingRun reference(exact_settings());
  reference.train();
  ASSERT_EQ(column(reference.metrics(), "eval_loss").size(), 3);
  for (const auto& [ranks, micro] :
       {std::pair{kAlone, 1}, {kAlone, 3}, {1, 100}, {2, 0}, {2, 3}, {3, 2}, {4, 0}, {4, 1}}) {
    SCOPED_TRACE(testing::Message() << ranks << " ranks, micro-batches of " << micro);
    const TrainingRun run(exact_settings());
    run.train({"train.micro_batch_size=" + std::to_string(micro)}, ranks);
    expect_same_to_rounding(run.metrics(), reference.metrics());
  }
}

TEST(Training, GivesTheSameLossesWithMoreRanksThanSequences) {
  const Arguments settings = exact_settings() + Arguments{"train.batch_size=2"};
  const TrainingRun reference(settings);
  const TrainingRun run(settings);
  reference.train();
  run.train({}, 3);
  expect_same_to_rounding(run.metrics(), reference.metrics());
}

TEST(Training, FortyStepsEqualTwentyAStopAndTwentyMore) {
  const Arguments settings = {"train.steps=40", "model.dropout=0.1", "train.precision=bf16",
                              "data.eval_fraction=0.02", "train.eval_every=15"};
  const TrainingRun straight(settings);
  const Outcome outcome = straight.try_train({}, 2);
  if (count_of(outcome.err, "bf16 cannot run") > 0) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.code, 0) << outcome;

  const TrainingRun stopped(settings);
  stopped.train({stop_at(20)}, 2);
  ASSERT_THAT(stopped.steps(), ElementsAre(20));
  EXPECT_THAT(stopped.train({}, 2).out, HasSubstr("resuming from"));
  expect_same_bits(stopped, straight, 40);
  EXPECT_THAT(differences(stopped.state(20), stopped.state(40)), Not(IsEmpty()));
}

TEST(Training, ResumesOnAnyOtherNumberOfRanks) {
  const TrainingRun reference(exact_settings());
  reference.train();
  const TrainingRun run(exact_settings());
  run.train({stop_at(3)}, 3);
  run.train({stop_at(6), "parallel.shard=full"}, 2);
  run.train({stop_at(9)});
  run.train({}, 4);
  expect_same_to_rounding(run.metrics(), reference.metrics());
}

TEST(Training, AFinishedRunIsLeftAsItIs) {
  const TrainingRun run({"train.steps=5"});
  run.train();
  const Metrics before = run.metrics();
  EXPECT_THAT(run.train({}, 2).out, HasSubstr("finished at step 5"));
  EXPECT_EQ(run.metrics(), before);
  EXPECT_THAT(run.steps(), ElementsAre(5));
}

TEST(Training, ANonFiniteStepIsNeitherAppliedNorSaved) {
  const TrainingRun run({"train.steps=50", "optimizer.schedule=constant", "train.precision=fp32"});
  run.train({stop_at(4)});
  // Step 5 leaves weights that are finite, but so large that step 6 overflows.
  const Outcome outcome = run.try_train({"optimizer.lr=1e25"}, 2);
  expect_failure(outcome, 3, "step 6 is not finite");
  EXPECT_THAT(run.steps(), ElementsAre(4, 5));
  EXPECT_EQ(run.metrics().size(), 5);
  for (const auto& [name, tensor] : run.state(5)) {
    if (tensor.dtype != DType::kFloat32) continue;
    for (std::int64_t i = 0; i < tensor.view().number_count(); ++i) {
      ASSERT_TRUE(std::isfinite(tensor.view().number(i))) << name;
    }
  }
  expect_failure(run.try_train(), 3, "step 6 is not finite");
}

TEST(Training, StateThatAnUpdateMadeNonFiniteIsNotSaved) {
  const Arguments overflow = {"optimizer.lr=1e36", "optimizer.weight_decay=1e6"};
  for (const char* after : {"train.steps=5", "train.steps=9", "checkpoint.every_steps=1"}) {
    const TrainingRun run({"train.steps=9", "optimizer.schedule=constant"});
    run.train({stop_at(4)});
    expect_failure(run.try_train(overflow + Arguments{after}, 2), 3, "the update of step 5 left");
    EXPECT_THAT(run.steps(), ElementsAre(4));
  }
}

TEST(Eval, RepeatsTheRunsOwnScoreOnAnyRanks) {
  const TrainingRun run(exact_settings() + Arguments{"checkpoint.every_steps=4"});
  run.train({}, 2);
  const std::vector<double> expected = column(run.metrics(), "eval_loss");
  const auto eval = [](const std::string& model, int ranks) {
    const Outcome outcome =
        run_troupe({"eval", model, "run.device=cpu", "run.threads=1", "--json"}, ranks);
    EXPECT_EQ(outcome.code, 0) << outcome;
    return nlohmann::json::parse(outcome.out);
  };
  const nlohmann::json newest = eval(run.dir(), 3);
  EXPECT_NEAR(newest["loss"], expected[2], kRounding);
  EXPECT_EQ(newest["tokens"], 399);
  EXPECT_NEAR(eval(run.dir().string() + "@4", kAlone)["loss"], expected[0], kRounding);
  EXPECT_NEAR(eval(run.checkpoint(8), kAlone)["loss"], expected[1], kRounding);
}

TEST(Eval, ScoresOtherTextWithoutTheTrainingData) {
  const TrainingRun run;
  run.train({"train.steps=2"});
  std::filesystem::remove(run.text_file);
  const Arguments eval = {"eval", run.dir(), "run.device=cpu", "run.threads=1"};
  const Arguments text = {"data.eval=" + run.files.write("short.txt", "a stage")};
  EXPECT_THAT(run_troupe(eval + text, 2).out, HasSubstr("over 6 tokens"));
  expect_failure(run_troupe(eval), 2, "data.eval=FILE");
  expect_failure(run_troupe(eval + text + Arguments{"model.layers=3"}), 2, "model.layers");
  expect_failure(run_troupe({"eval", run.files / "nowhere"}), 2, "nowhere");
}

}  // namespace
}  // namespace troupe
