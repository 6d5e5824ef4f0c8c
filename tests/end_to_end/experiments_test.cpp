// Evaluation's metrics, and what follows them: the best checkpoint and early stopping.
#include <algorithm>

#include "tests/end_to_end/steered_run.h"

namespace troupe {
namespace {

using Json = nlohmann::json;

TEST(Experiments, RecordEveryMetricAndKeepTheBestByTheChosenOne) {
  // At this rate the loss and the accuracy both wander, each in its own way.
  const SteeredRun run({"train.steps=12", "train.eval_every=1", "data.eval_fraction=0.05",
                        "optimizer.lr=0.5", "optimizer.schedule=constant", "checkpoint.keep=1",
                        "checkpoint.keep_best=1", "train.metric=accuracy_top5"});
  EXPECT_THAT(run.train({}, 2).out,
              testing::ContainsRegex("step 12/12.* accuracy .* per sequence"));
  const Metrics metrics = run.metrics();
  const auto best = std::ranges::max(metrics, {}, [](const auto& line) {
    return std::pair(line.at("eval_accuracy_top5"), -line.at("eval_loss"));
  });
  const auto step = static_cast<std::int64_t>(best.at("step"));
  EXPECT_THAT(run.steps(), Contains(step));
  const Json scored = Json::parse(run_troupe({"eval", run.dir().string() + "@best", "--json"}).out);
  EXPECT_NEAR(scored["loss"].get<double>(), best.at("eval_loss"), 1e-3);

  const Json listed = run.ask({"ls"})["checkpoints"][0];
  EXPECT_EQ(listed["best"], true);
  for (const char* name : {"eval_loss", "eval_accuracy", "eval_accuracy_top5",
                           "eval_accuracy_per_sequence", "eval_neg_log_perplexity"}) {
    EXPECT_EQ(listed[name], best.at(name)) << name;
  }
  EXPECT_GT(best.at("eval_accuracy_top5"), best.at("eval_accuracy"));
}

TEST(Experiments, StopEarlyAtTheSameStepThroughResumesAndStayFinished) {
  // The held-out text has none of the training text's letters, so learning soon makes it worse.
  const ScratchDir files;
  const Arguments settings = {"data.eval=" + files.write("digits.txt", std::string(200, '7')),
                              "train.eval_every=2", "train.patience=3"};
  const SteeredRun reference(settings);
  EXPECT_THAT(reference.train().out, HasSubstr("finished early"));
  const std::vector<double> losses = column(reference.metrics(), "eval_loss");
  ASSERT_EQ(losses.end() - std::ranges::min_element(losses), 4);
  const std::int64_t last = reference.newest_step();

  const SteeredRun run(settings);
  run.train({stop_at(last - 3)});
  run.train({stop_at(last - 2)});
  for (int twice = 0; twice < 2; ++twice) {
    EXPECT_THAT(run.train().out, HasSubstr("finished early at step " + std::to_string(last)));
  }
  expect_same_bits(run, reference, last);
  EXPECT_EQ(run.ask({"status"})["state"], "finished");
  EXPECT_THAT(run.steps(), Contains(last - 6)) << "the best is kept";

  run.train({"train.patience=4"});
  EXPECT_GE(run.newest_step(), last + 2);
}

}  // namespace
}  // namespace troupe
