// The program on examples and problems, alone and under mpirun.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <regex>

#include "tests/end_to_end/expectations.h"
#include "tests/examples/samples.h"

namespace troupe::data {
namespace {

constexpr const char* kProblem = "algorithmic_reverse_binary40_test";

/// Batches by tokens, and dropout.
Arguments on_a_problem() {
  return {"data.train=",
          "model.name=transformer",
          std::string("data.problem=") + kProblem,
          "train.batch_tokens=112",
          "train.precision=fp32",
          "train.eval_steps=2"};
}

/// After one step without clipping, Adam's first moments are the gradient, scaled.
void expect_same_gradient(const TrainingRun& run, const TrainingRun& reference) {
  const State state = run.state(1);
  double largest = 0;
  double error = 0;
  for (const auto& [name, tensor] : reference.state(1)) {
    if (name.find("/optimizer/m/") == std::string::npos) continue;
    for (std::int64_t i = 0; i < tensor.view().number_count(); ++i) {
      largest = std::max(largest, std::abs(tensor.view().number(i)));
      error = std::max(error, std::abs(tensor.view().number(i) - state.at(name).view().number(i)));
    }
  }
  EXPECT_LT(error, 1e-5 * largest);
  for (const char* field : {"loss", "eval_loss"}) {
    EXPECT_NEAR(run.metrics().at(0).at(field), reference.metrics().at(0).at(field), 1e-5);
  }
}

std::string tokens_scored(const Arguments& arguments, int ranks) {
  const Outcome outcome = run_troupe(Arguments{"eval"} + arguments + Arguments{"--json"}, ranks);
  std::smatch match;
  EXPECT_TRUE(std::regex_search(outcome.out, match, std::regex(R"("tokens":\s*(\d+))"))) << outcome;
  return match[1];
}

TEST(ExampleRuns, EverySplitGivesTheSameGradient) {
  const ScratchDir dir;
  // The first fills a row, and so a micro-batch, with no target. A step takes all the rows.
  const std::string chats =
      dir.write("a.jsonl", completion(std::string(33, 'q'), "") + unequal_completions(9));
  const std::string held_out = dir.write("b.jsonl", completion("qq", "abc"));
  const Arguments packed{"data.train=" + chats, "data.eval=" + held_out, "train.seq_len=32",
                         "model.dropout=0.2", "train.precision=fp32"};
  for (const Arguments& settings : {packed, on_a_problem()}) {
    const Arguments one_step = settings + Arguments{"train.steps=1", "optimizer.clip=0"};
    const TrainingRun reference(one_step);
    reference.train({"train.micro_batch_size=100"});
    for (const auto& [ranks, micro] : {std::pair{kAlone, "1"}, {3, "2"}}) {
      const TrainingRun run(one_step);
      run.train({std::string("train.micro_batch_size=") + micro}, ranks);
      expect_same_gradient(run, reference);
    }
    if (settings == packed) {
      EXPECT_EQ(tokens_scored({reference.dir()}, 3), "3");
    }
  }
}

TEST(ExampleRuns, PaddingChangesNothing) {
  const ScratchDir dir;
  std::string plain;
  std::string padded;
  for (Pair pair : pairs_in({fixture("identity.tfrecord.gz")})) {
    plain += to_record(pair);
    pair.inputs.resize(50);
    pair.targets.resize(60);
    padded += to_record(pair);
  }
  const auto settings = [&](const std::string& name, const std::string& records) {
    return Arguments{"model.name=transformer", "train.seq_len=64", "train.steps=2",
                     "data.train=" + dir.write(name, records)};
  };
  const TrainingRun reference(settings("plain", plain));
  const TrainingRun run(settings("padded", padded));
  reference.train();
  run.train();
  expect_same_bits(run, reference, 2);
}

TEST(ExampleRuns, AProblemResumesAndSkipsBatchesExactly) {
  const TrainingRun reference(on_a_problem() +
                              Arguments{"train.epochs=1", "optimizer.lr=0", "model.dropout=0"});
  reference.train();
  const std::vector<double> losses = column(reference.metrics(), "loss");
  EXPECT_EQ(tokens_scored({reference.dir(), "data.eval_split=test"}, kAlone),
            tokens_scored({reference.dir(), "data.eval_split=test", "train.batch_size=5"}, 2));

  const TrainingRun run(on_a_problem() +
                        Arguments{"train.steps=6", "optimizer.lr=0", "model.dropout=0"});
  run.train({stop_at(2)});
  run.train({stop_at(4)});
  ASSERT_EQ(run_troupe({"ckpt", "rewind", run.dir(), "4", "--skip-batches", "3"}).code, 0);
  run.train();
  EXPECT_THAT(column(run.metrics(), "loss"),
              ElementsAre(losses[0], losses[1], losses[2], losses[3], losses[7], losses[8]));
}

TEST(ExampleRuns, AMixtureResumesInAMovedRunWithoutItsTokenizer) {
  const ScratchDir dir;
  const std::string tokenizer = write_chat_tokenizer(dir);
  const Arguments settings{
      fmt::format("data.train={}@2,{}@1", write_gzip(dir / "a.txt.gz", sample_text(3000)),
                  dir.write("b.jsonl", unequal_completions(50))),
      "data.tokenizer=" + tokenizer, "data.eval_fraction=0.1", "train.seq_len=32", "train.steps=6"};
  const TrainingRun reference(settings);
  const TrainingRun first(settings);
  const TrainingRun moved(settings);
  const TrainingRun branch(settings);
  reference.train();
  first.train({stop_at(3)});
  remove_tree(local_file_system(), tokenizer);
  std::filesystem::rename(first.dir(), moved.dir());

  branch.train({"run.branch_from=" + moved.dir().native()});
  EXPECT_THAT(differences(branch.state(6), reference.state(6)), IsEmpty());
  moved.train();
  expect_same_bits(moved, reference, 6);
  EXPECT_FALSE(exists(local_file_system(), first.dir()));
}

TEST(ExampleRuns, AMistakeLeavesNothingBehind) {
  const TrainingRun run;
  const std::string broken = run.files.write("a.jsonl", completion("a", "b") + "{");
  expect_failure(run.try_train({"data.train=" + broken}, 2), 2, "a.jsonl\", line 2: ");
  expect_failure(run.try_train(on_a_problem() + Arguments{"model.heads=5"}), 2, "model.heads=5");
  expect_failure(run.try_train(on_a_problem() + Arguments{"data.eval=gone.tsv"}), 2, "gone.tsv");
  EXPECT_FALSE(exists(local_file_system(), run.dir()));
}

TEST(Datagen, WritesPairsThatTrainingReads) {
  const TrainingRun run({"data.train=", "data.problem=text_to_text", "train.steps=1"});
  const std::string folder = run.files / "records";
  const Arguments command{
      "datagen", "text_to_text", folder,
      "data.train=" + parent_of(run.files.write("set/a.tsv", unequal_pairs(25))).native(),
      "data.eval=" + run.files.write("set/b.tsv", unequal_pairs(3))};
  ASSERT_EQ(run_troupe(command).code, 0);
  EXPECT_THAT(run.train({"data.dir=" + folder}).out, HasSubstr("25 examples for training, 3 "));
  run.files.write("set/a.tsv", unequal_pairs(26));
  expect_failure(run_troupe(command), 2, "another set of records");
  expect_failure(run_troupe({"datagen", "text_to_txt", folder}), 2, "'text_to_text'");
  EXPECT_THAT(run_troupe({"list", "problems"}).out, HasSubstr(kProblem));
}

TEST(Datagen, AndRealTensorFlowReadEachOthersRecords) {
  const char* python = std::getenv("TROUPE_TF_PYTHON");
  if (python == nullptr) GTEST_SKIP() << "TROUPE_TF_PYTHON names no Python with TensorFlow";
  const ScratchDir dir;
  ASSERT_EQ(run_troupe({"datagen", kProblem, dir.path()}).code, 0);
  const Outcome checked =
      Process(Arguments{python, fixture("../tensorflow_check.py"), dir.path(), dir / "back.gz"})
          .wait();
  EXPECT_EQ(checked.out, "1000\n") << checked;
  EXPECT_EQ(pairs_in({dir / "back.gz"}),
            pairs_in({dir / fmt::format("{}-train-00000-of-00001", kProblem)}));
}

}  // namespace
}  // namespace troupe::data
