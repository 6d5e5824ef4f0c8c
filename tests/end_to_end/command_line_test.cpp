#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

TEST(CommandLine, EveryCommandHasHelp) {
  for (const std::string command : {"train", "eval", "list"}) {
    EXPECT_THAT(run_troupe({"--help"}).out, HasSubstr("\n  " + command));
    const Outcome help = run_troupe({command, "--help"});
    EXPECT_EQ(help.code, 0);
    EXPECT_THAT(help.out, HasSubstr("Usage: troupe " + command));
  }
  EXPECT_EQ(count_of(run_troupe({"train", "--help"}, 2).out, "  optimizer.lr ("), 1);
}

TEST(CommandLine, ListsModelsAndPresets) {
  EXPECT_THAT(run_troupe({"list", "models"}).out, StartsWith("gpt2"));
  EXPECT_THAT(run_troupe({"list", "hparams", "--json"}).out, HasSubstr("\"tiny\":"));
}

TEST(CommandLine, SuggestsTheNearestCommand) {
  expect_failure(run_troupe({"trian"}, 2), 2, "did you mean 'train'");
  expect_failure(run_troupe({"list", "model"}), 2, "did you mean 'models'");
}

TEST(CommandLine, ListsItsCommandsWhenGivenNone) {
  const auto outcome = run_troupe({});
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(outcome.err, testing::HasSubstr("Subcommands:\n  train"));
}

TEST(CommandLine, RefusesBadInputOnceAndLeavesNothing) {
  const TrainingRun run;
  const std::string too_short = run.files.write("short.txt", "hello");
  for (const auto& [setting, cause] : std::map<std::string, std::string>{
           {"train.stpes=5", "train.steps"},
           {"model.heads=5", "model.heads"},
           {"model.hparams=tinny", "tiny"},
           {"data.train=missing.txt", "missing.txt"},
           {"data.train=" + too_short, "too short"},
           {"model.init_from=" + run.files.path().string() + "/none", "none"}}) {
    expect_failure(run.try_train({setting}, 3), 2, cause);
    EXPECT_FALSE(std::filesystem::exists(run.dir())) << setting;
  }
}

/// Trains on two ranks, of which only the second gets `setting`. mpirun's own way to say so, with a
/// colon, crashes the mpirun of Open MPI 5.0.7.
Outcome train_with_second_rank_given(const TrainingRun& run, const std::string& setting) {
  const Arguments wrapper = {
      "sh", "-c", R"([ "$OMPI_COMM_WORLD_RANK" = 1 ] && set -- "$@" "$0"; exec "$@")", setting};
  Arguments command = run.command({}, 2);
  command.insert(command.end() - std::ssize(run.command({})), wrapper.begin(), wrapper.end());
  return Process(command).wait();
}

TEST(CommandLine, NamesTheOneRankThatCannotFindItsData) {
  const TrainingRun run;
  expect_failure(train_with_second_rank_given(run, "data.train=missing.txt"), 2, "rank 1 on ");
}

TEST(CommandLine, KeepsControlCharactersFromTheTerminal) {
  const Outcome outcome = run_troupe({"eval", "a\x1b[2Jb"});
  EXPECT_THAT(outcome.err, HasSubstr("a\\x1b[2Jb"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("\x1b")));
}

TEST(CommandLine, KeepsASettingsFileThatTheRunWouldOverwrite) {
  const TrainingRun run;
  const std::string own = "# mine\n[train]\nsteps = 2\n";
  const Arguments train =
      Arguments{"train", run.files.write("run/config.toml", own), "run.dir=" + run.dir().string(),
                "data.train=" + run.text_file} +
      small_settings();
  EXPECT_EQ(run_troupe(train).code, 0);
  EXPECT_EQ(contents(run.dir() / "logs/attempt-0001.replaced-config.toml"), own);
  EXPECT_EQ(run_troupe(train).err, "");
  EXPECT_THAT(run.steps(), ElementsAre(2));
}

TEST(CommandLine, SaysOnceWhenMpirunLeavesCoresIdle) {
  const TrainingRun run({"train.steps=1"});
  if (run.train({"run.threads=0"}).out.find(" 1 thread") != std::string::npos) {
    GTEST_SKIP() << "this machine offers one core";
  }
  EXPECT_EQ(run.train({}, 1).err, "");
  Arguments bound = run.command({}, 1);
  std::ranges::replace(bound, std::string("none"), std::string("core"));
  EXPECT_EQ(count_of(Process(bound).wait().err, "--bind-to none"), 1);
}

TEST(CommandLine, DrawsAStatusOnlyOnATerminal) {
  const TrainingRun run;
  // `script` runs a command line on a terminal of its own. Variables keep each word whole.
  const Arguments command = run.command({"train.steps=3"}, 2);
  Arguments words;
  std::string line;
  for (const std::string& word : command) {
    const std::string variable = "WORD" + std::to_string(words.size());
    words.push_back(variable + "=" += word);
    line += " \"$" + variable + "\"";
  }
  words.emplace_back("SHELL=/bin/sh");
  const Outcome outcome = Process({"script", "-qec", line, "/dev/null"}, words).wait();
  EXPECT_EQ(outcome.code, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("\r\x1b[K\x1b[?7lstep 1/3"));
}

}  // namespace
}  // namespace troupe
