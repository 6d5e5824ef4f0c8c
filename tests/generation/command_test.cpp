// `troupe generate`, as a user runs it.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/support/training_run.h"

namespace troupe {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// A model of bytes with a context of 16 that has learnt `kCycle` by heart.
class Generate : public ::testing::Test {
 protected:
  static constexpr std::string_view kCycle = "abc\x1b[2Jé\nxyz";

  static void SetUpTestSuite() {
    trained = std::make_unique<TrainingRun>();
    std::string text;
    while (text.size() < 4000) text += kCycle;
    trained->train({"data.train=" + trained->files.write("cycle.txt", text), "model.context=16",
                    "train.steps=150", "optimizer.lr=0.02"});
  }
  static void TearDownTestSuite() { trained.reset(); }

  static Arguments command(const Arguments& arguments, int ranks = kAlone) {
    return troupe_command(Arguments{"generate", trained->dir(), "run.threads=1"} + arguments,
                          ranks);
  }
  static Outcome generate(const Arguments& arguments, int ranks = kAlone) {
    return Process(command(arguments, ranks)).wait();
  }
  /// `script` runs the command as "$@".
  static Outcome in_shell(const std::string& script, const Arguments& arguments) {
    return Process(Arguments{"/bin/sh", "-c", script, "sh"} + command(arguments)).wait();
  }

  static inline std::unique_ptr<TrainingRun> trained;
};

TEST_F(Generate, PrintsTheContinuationOnceAndUnchanged) {
  for (const int ranks : {kAlone, 2}) {
    const Outcome outcome = generate({"--prompt", "ab", "--max-tokens", "11"}, ranks);
    EXPECT_EQ(outcome.code, 0) << outcome;
    EXPECT_EQ(outcome.out, "c\x1b[2Jé\nxyz\n");
    EXPECT_EQ(outcome.err, "");
  }
  EXPECT_EQ(generate({"--prompt", "xy", "--max-tokens", "4", "--beams", "3"}).out, "zabc\n");
}

TEST_F(Generate, GoesOnPastAFullContextExceptInBeamSearch) {
  const Outcome outcome = generate({"--prompt", "abc", "--max-tokens", "36"});
  EXPECT_EQ(outcome.out, fmt::format("{0}{0}{0}\n", kCycle).substr(3));
  EXPECT_THAT(outcome.err, HasSubstr("outgrew the model's context of 16 tokens"));

  // So hot that a stretch that drew the same random numbers as the one before would repeat it.
  const Outcome hot =
      generate({"--prompt=abcdefgh", "--max-tokens=27", "--temperature=1e9", "--json"});
  const auto tokens = nlohmann::json::parse(hot.out).at("tokens").get<std::vector<int>>();
  ASSERT_EQ(tokens.size(), 27);
  EXPECT_FALSE(std::equal(&tokens[0], &tokens[9], &tokens[9]));
  EXPECT_FALSE(std::equal(&tokens[9], &tokens[18], &tokens[18]));

  const Outcome cut = generate({"--prompt", "xyzabc\x1b[2Jé\nx", "--max-tokens=99", "--beams=2"});
  EXPECT_EQ(cut.out, "yza\n");
  EXPECT_THAT(cut.err, HasSubstr("cut off at the end of the model's context of 16 tokens"));
}

TEST_F(Generate, SpellsOutControlCharactersOnATerminal) {
  const Outcome outcome =
      in_shell(R"sh(SHELL=/bin/bash script -qec "$(/usr/bin/printf '%q ' "$@")" /dev/null)sh",
               {"--prompt", "ab", "--max-tokens", "7"});
  EXPECT_THAT(outcome.out, HasSubstr("c\\x1b[2Jé")) << outcome;
  EXPECT_THAT(outcome.out, Not(HasSubstr("\x1b")));
}

TEST_F(Generate, TakesPromptsFromAFileOrAPipeInBatchesOfAnySize) {
  const std::string file = trained->files.write("prompts", "\uFEFFxy\r\n\r\nxyza\r\nx");
  const std::string expected = "za\nbc\nyz\n";
  EXPECT_EQ(generate({"--prompts", file, "--max-tokens=2"}).out, expected);
  EXPECT_EQ(generate({"--prompts", file, "--max-tokens=2", "--batch-size=2"}).out, expected);
  EXPECT_EQ(in_shell(R"(printf 'xy\nxyza\nx\n' | "$@")", {"--max-tokens=2"}).out, expected);

  const Outcome json = generate({"--prompts", file, "--max-tokens=2", "--beams=2", "--json"});
  ASSERT_EQ(count_of(json.out, "\n"), 3) << json;
  const auto first = nlohmann::json::parse(json.out.substr(0, json.out.find('\n')));
  EXPECT_EQ(first["prompt"], "xy");
  EXPECT_EQ(first["text"], "za");
  EXPECT_EQ(first["tokens"], nlohmann::json({'z', 'a'}));
  EXPECT_EQ(first["ending"], "max_tokens");
  EXPECT_GT(first["beams"][0]["score"], first["beams"][1]["score"]);

  const Outcome broken = generate(
      {"--prompts", trained->files.write("long", "xy\n" + std::string(17, 'a')), "--max-tokens=2"});
  EXPECT_EQ(broken.code, 2);
  EXPECT_EQ(broken.out, "za\n");
  EXPECT_THAT(broken.err, HasSubstr("line 2: the prompt has 17 tokens, but the model's context"));
}

TEST_F(Generate, SamplesByItsSeed) {
  const Arguments hot = {"--prompt=a", "--max-tokens=12", "--temperature=9", "--json"};
  const std::string first = generate(hot).out;
  EXPECT_EQ(generate(hot).out, first);
  EXPECT_NE(generate(hot + Arguments{"--seed=1"}).out, first);
  for (const char* narrow : {"--top-k=1", "--top-p=1e-6"}) {
    EXPECT_THAT(generate(hot + Arguments{narrow}).out, HasSubstr(R"("text":"bc\u001b[2J)"));
  }
}

TEST_F(Generate, NamesWhatItRefuses) {
  for (const auto& [arguments, message] : std::vector<std::pair<Arguments, std::string>>{
           {{"--prompt", ""}, "the prompt is empty"},
           {{"--prompt", "two", "words"}, "a prompt goes after --prompt, in quotes"},
           {{"--prompts=/dev/null"}, "holds no prompt"},
           {{"--prompt=a", "--prompts=b"}, "either --prompt or --prompts"},
           {{"--prompt=a", "--temperature=nan"}, "--temperature"},
           {{"--prompt=a", "--top-p=0"}, "--top-p"},
           {{"--prompt=a", "--max-tokens=0"}, "--max-tokens"},
           {{"--prompt=a", "--beams=2", "--top-k=5"}, "beam search does not sample"},
           {{"--prompt=a", "--length-penalty=2"}, "needs --beams"},
           {{"--prompt=a", "--chat"}, "no chat template"},
           {{"--prompt=a", "model.layers=3"}, "model.layers has no bearing"}}) {
    const Outcome outcome = generate(arguments);
    EXPECT_EQ(outcome.code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(GenerateWithAnEncoder, StreamsWholeCharactersAndStopsAtTheEndOfTheTarget) {
  const ScratchDir files;
  const std::string run = files / "run";
  const Outcome trained =
      run_troupe({"train", "run.dir=" + run, "run.threads=1", "model.hparams=t5-tiny",
                  "model.layers=1", "model.width=32", "train.steps=100", "optimizer.lr=0.01",
                  "data.train=" + files.write("pairs.tsv", "ab\té€\ncd\tü\n")});
  ASSERT_EQ(trained.code, 0) << trained;
  const Arguments generate = {"generate", run, "run.threads=1"};
  EXPECT_EQ(run_troupe(generate + Arguments{"--prompt=ab"}).out, "é€\n");
  EXPECT_EQ(
      run_troupe(generate + Arguments{"--beams=2", "--prompts", files.write("in", "cd\nab\n")}).out,
      "ü\né€\n");

  const Arguments too_long = generate + Arguments{"--prompt=" + std::string(600, 'a'), "--json"};
  EXPECT_THAT(run_troupe(too_long).err, HasSubstr("a larger model.context"));
  EXPECT_THAT(run_troupe(too_long + Arguments{"model.context=601"}).out,
              HasSubstr(R"("prompt_tokens":601)"));
}

TEST(GenerateWithRealModels, AgreesWithTransformers) {
  const char* python = std::getenv("TROUPE_TORCH_PYTHON");
  const char* models = std::getenv("TROUPE_MODELS");
  if (python == nullptr || models == nullptr) {
    GTEST_SKIP() << "it needs TROUPE_TORCH_PYTHON and the downloaded models in TROUPE_MODELS";
  }
  const Outcome outcome =
      Process({python, TROUPE_TESTS_DIR "/generation/compare_with_transformers.py",
               troupe_command({}).front(), models})
          .wait();
  EXPECT_EQ(outcome.code, 0) << outcome;
}

}  // namespace
}  // namespace troupe
