// The console's commands, against real jobs and the folders that they leave.
#include <csignal>

#include "checkpoint/run_folder.h"
#include "tests/end_to_end/steered_run.h"

namespace troupe {
namespace {

using Json = nlohmann::json;
using testing::SizeIs;

TEST(Console, SteersThreeRanksWithoutChangingABit) {
  SteeredRun run({"data.eval_fraction=0.1", "train.eval_every=0"});
  run.launch({}, 3);
  run.await_steps(2);
  const std::int64_t paused = run.ask({"pause"})["step"];
  Json status;
  wait_until("all ranks to say that they are paused", [&] {
    status = run.ask({"status"});
    return count_of(status["ranks"].dump(), "paused") == 3;
  });
  EXPECT_EQ(status["state"], "paused");
  EXPECT_EQ(status["step"], paused);
  EXPECT_GT(status["tokens_per_s"], 0);
  EXPECT_GT(status["seconds_left"], 0);
  for (const Json& rank : status["ranks"]) {
    EXPECT_EQ(rank["step"], paused);
    EXPECT_THAT(rank["device"].get<std::string>(), HasSubstr("CPU"));
    EXPECT_GT(rank["peak_host_bytes"], 1 << 20);
    EXPECT_GT(rank["step_ms"], 0);
  }

  EXPECT_EQ(run.ask({"save", "--pin", "before the change"})["step"], paused);
  EXPECT_EQ(contents(run.checkpoint(paused) / "PINNED"), "before the change");
  const Json score = Json::parse(run_troupe({"eval", run.dir(), "--json"}).out);
  EXPECT_NEAR(run.ask({"eval"})["loss"].get<double>(), score["loss"].get<double>(), 1e-4);
  const Json dump = run.ask({"dump", "*loss*"});
  EXPECT_EQ(dump["step"], paused + 1);
  EXPECT_EQ(run.ask({"resume"})["step"], paused);
  const Json evaluated = run.ask({"eval"});
  const std::int64_t last = run.ask({"stop"})["step"];
  EXPECT_EQ(run.job().wait().code, 0);
  EXPECT_THAT(run.steps(), ElementsAre(paused, last));
  EXPECT_THAT(listing(dump["path"].get<std::string>()), Not(IsEmpty()));
  EXPECT_THAT(column(run.metrics(), "eval_loss"), ElementsAre(evaluated["loss"].get<double>()));
  EXPECT_THAT(column(run.metrics(), "eval_accuracy"),
              ElementsAre(evaluated["accuracy"].get<double>()));
  EXPECT_EQ(run.ask({"status"})["state"], "stopped");

  const SteeredRun untouched({"data.eval_fraction=0.1", "train.eval_every=0"});
  untouched.train({stop_at(last)}, 3);
  EXPECT_THAT(differences(run.state(last), untouched.state(last)), IsEmpty());
  run.train({stop_at(last + 1)});
  EXPECT_EQ(run.newest_step(), last + 1);
}

TEST(Console, SavingAgainAfterARequeueKeepsThePinAndACopySteersNothing) {
  SteeredRun run;
  run.launch({});
  run.await_steps(2);
  const std::int64_t paused = run.ask({"pause"})["step"];
  run.ask({"save", "--pin", "mine"});
  run.job().kill_all();
  run.launch({});
  wait_until("the next job", [&] { return run.ask({"status"})["state"] == "paused"; });
  run.ask({"save"});
  EXPECT_EQ(contents(run.checkpoint(paused) / "PINNED"), "mine");

  std::filesystem::create_directory(run.files / "copy");
  for (const char* name : {"console.key", "config.toml"})
    std::filesystem::copy(run.dir() / name, run.files / "copy");
  EXPECT_THAT(run_troupe({"console", run.files / "copy", "status"}).out, HasSubstr("copied from"));
  run_troupe({"console", run.files / "copy", "stop"});
  EXPECT_EQ(run.ask({"status"})["state"], "paused");
}

TEST(Console, ANewRateKeepsItsStepThroughAKill) {
  SteeredRun run;
  run.train({stop_at(3)}, 2);
  run.launch({}, 2);
  run.await_steps(2);
  const std::int64_t changed = run.ask({"lr", "x0.5"})["step"];
  run.job().kill_all();
  ASSERT_THAT(run.steps(), ElementsAre(3));
  run.train({stop_at(changed + 2)}, 2);
  EXPECT_THAT(run.train({stop_at(changed + 4)}, 2).out,
              HasSubstr("kept from the console: optimizer.lr = 0.005"));

  const SteeredRun by_settings;
  by_settings.train({stop_at(changed)}, 2);
  by_settings.train({stop_at(changed + 4), "optimizer.lr=0.005", "optimizer.min_lr=0.0005"}, 2);
  expect_same_bits(run, by_settings, changed + 4);

  run.train({stop_at(changed + 5), "optimizer.lr=0.02"});
  EXPECT_NEAR(run.metrics().back().at("lr"), 0.02, 1e-6);
}

TEST(Console, APolicyBeatsTheOldScriptButNotANewOne) {
  SteeredRun run({"checkpoint.keep=1"});
  run.launch();
  EXPECT_EQ(run.ask({"policy", "keep=6", "every_steps=5"})["policy"]["keep"], 6);
  run.job().await("six checkpoints", [&] { return run.steps().size() >= 6; });
  kill(run.job().pid(), SIGUSR1);
  EXPECT_EQ(run.job().wait().code, 75);
  EXPECT_EQ(run.ask({"status"})["state"], "queued");

  run.train({stop_at(run.newest_step() + 1)});
  EXPECT_THAT(run.steps(), SizeIs(6));
  EXPECT_THAT(run.train({stop_at(run.newest_step() + 1), "checkpoint.keep=2"}).out,
              HasSubstr("checkpoint.keep has a new value"));
  run.train({stop_at(run.newest_step() + 1), "checkpoint.keep=2"});
  EXPECT_THAT(run.steps(), SizeIs(2));
  EXPECT_EQ(run.ask({"policy"})["policy"]["every_steps"], 5);
}

TEST(Console, APolicyRemovesWhatItsDryRunListed) {
  SteeredRun run({"checkpoint.keep=9"});
  run.train({stop_at(5), "checkpoint.every_steps=1"});
  run.launch({"checkpoint.every_steps=0"});
  run.ask({"pin", "1", "first"});
  const Arguments policy = {"policy", "keep=1", "checkpoint.keep_every=300000"};
  EXPECT_EQ(run.ask(policy + Arguments{"--dry-run"})["would_remove"], Json({2, 3, 4}));
  EXPECT_THAT(run.steps(), SizeIs(5));
  EXPECT_EQ(run.ask(policy)["removed"], Json({2, 3, 4}));
  const Json listed = run.ask({"ls"})["checkpoints"];
  ASSERT_THAT(listed, SizeIs(2));
  EXPECT_EQ(listed[0]["kept_by"], Json({"pinned"}));
  EXPECT_EQ(listed[1]["kept_by"], Json({"keep"}));
}

TEST(Console, APauseSurvivesARestartAndARemovedLastStepIsSavedAgain) {
  SteeredRun run;
  run.launch();
  run.await_steps(1);
  const std::int64_t paused = run.ask({"pause"})["step"];
  kill(run.job().pid(), SIGUSR1);
  EXPECT_EQ(run.job().wait().code, 75);
  run.launch();
  EXPECT_EQ(run.ask({"status"})["state"], "paused");
  run.ask({"rm", "latest"});
  EXPECT_THAT(run.steps(), IsEmpty());
  EXPECT_EQ(run.ask({"stop"})["step"], paused);
  EXPECT_THAT(run.steps(), ElementsAre(paused));
}

TEST(Console, APausedJobRetriesAFailedSaveAndItsDumpOutlivesARequeue) {
  SteeredRun run;
  run.launch({}, 2);
  run.await_steps(1);
  const std::int64_t paused = run.ask({"pause"})["step"];
  limit_file_size(run.job().pid_of_rank(1), 1000);
  expect_failure(run.console({"save"}), 1, "was not saved");
  limit_file_size(run.job().pid_of_rank(1), RLIM_INFINITY);
  run.job().await("the retry", [&] { return run.newest_step() == paused; });
  EXPECT_EQ(run.ask({"status"})["state"], "paused");

  run.ask({"dump", "classifier"});
  run.job().kill_all();
  run.ask({"resume"});
  run.train({stop_at(paused + 2)});
  run.train({stop_at(paused + 3)});
  EXPECT_THAT(listing(run.dir() / "dumps"), ElementsAre("step_" + std::to_string(paused + 1)));
}

TEST(Console, ARunThatMetANanIsFailedUntilARewindDropsTheRateThatCausedIt) {
  SteeredRun run({"optimizer.schedule=constant"});
  run.train({stop_at(2)});
  run.launch();
  run.ask({"lr", "1e6"});
  EXPECT_EQ(run.job().wait().code, 3);
  const Json status = run.ask({"watch"});
  EXPECT_EQ(status["state"], "failed");
  EXPECT_EQ(status["exit_code"], 3);
  EXPECT_THAT(status["reason"].get<std::string>(), HasSubstr("not finite"));

  const auto end = std::ssize(run.metrics()) + 1;
  ASSERT_EQ(run_troupe({"ckpt", "rewind", run.dir(), "2"}).code, 0);
  EXPECT_EQ(run.ask({"status"})["state"], "queued");
  run.train({stop_at(end)});
  EXPECT_THAT(column(run.metrics(), "lr"), testing::Each(0.01));
}

TEST(Console, ARunIsStartingOnlyWhileThatJobLives) {
  const SteeredRun run;
  std::filesystem::create_directories(run.dir() / ".job-1-1-1-1-elsewhere/beat-7");
  EXPECT_EQ(run.ask({"status"})["state"], "queued");
  std::filesystem::remove_all(run.dir() / ".job-1-1-1-1-elsewhere");
  {
    const checkpoint::RunFolder taken(local_file_system(), run.dir());
    EXPECT_EQ(run.ask({"status"})["state"], "starting");
  }
  EXPECT_EQ(run.ask({"status"})["state"], "queued");
}

TEST(Console, WorksOnTheFolderOfAQueuedOrFinishedRun) {
  const SteeredRun run({"train.steps=4", "checkpoint.every_steps=1", "checkpoint.keep=1"});
  EXPECT_EQ(run.ask({"status"})["state"], "queued");
  EXPECT_EQ(run.ask({"policy", "keep=4"})["left_for_job"], true);
  EXPECT_EQ(run.ask({"stop"})["left_for_job"], true);
  EXPECT_THAT(run.train().out, HasSubstr("stopped by the console at step 0"));
  run.ask({"stop"});
  run.ask({"resume"});
  run.train();
  EXPECT_THAT(run.steps(), ElementsAre(1, 2, 3, 4));
  const Json status = run.ask({"status"});
  EXPECT_EQ(status["state"], "finished");
  EXPECT_EQ(status["step"], 4);

  run.ask({"pin", "2"});
  expect_failure(run.console({"rm", "2"}), 1, "pinned");
  run.ask({"unpin", "checkpoint_2"});
  run.ask({"rm", run.checkpoint(2)});
  EXPECT_THAT(run.steps(), ElementsAre(1, 3, 4));
  for (const char* command : {"save", "eval", "dump", "pause"}) {
    expect_failure(run.console({command}), 1, "is finished");
  }
}

TEST(Console, AJobThatCannotBeReachedPicksUpWhatIsLeft) {
  SteeredRun run({"checkpoint.keep=1"});
  run.launch();
  const std::string address = contents(run.dir() / "console.key");
  const char other_digit = address[0] == '0' ? '1' : '0';
  replace_file(local_file_system(), run.dir() / "console.key", other_digit + address.substr(1));
  EXPECT_EQ(run.ask({"status"})["state"], "unreachable");
  EXPECT_EQ(run.ask({"policy", "keep=4", "every_steps=5"})["left_for_job"], true);
  run.job().await("four checkpoints", [&] { return run.steps().size() >= 4; });
  run.ask({"stop"});
  EXPECT_EQ(run.job().wait().code, 0);
  EXPECT_THAT(run.steps(), SizeIs(4));
}

TEST(Console, StatusAnswersWhileAStepIsStuck) {
  SteeredRun run;
  run.launch({}, 2);
  const pid_t rank = run.job().pid_of_rank(1);
  kill(rank, SIGSTOP);
  Process save(troupe_command({"console", run.dir(), "save"}));
  EXPECT_THAT(run.ask({"status"})["ranks"], SizeIs(2));
  EXPECT_TRUE(save.running());
  kill(rank, SIGCONT);
  EXPECT_EQ(save.wait().code, 0);
  EXPECT_THAT(run.steps(), SizeIs(1));
}

TEST(Console, RefusesBadOrdersAndTrainsOn) {
  SteeredRun run;
  expect_failure(run.console({"status"}), 2, "there is no run");
  run.launch();
  expect_failure(run.console({"stauts"}), 2, "did you mean 'status'");
  expect_failure(run.console({"policy", "kep=2"}), 2, "did you mean 'checkpoint.keep'");
  expect_failure(run.console({"policy", "keep=0"}), 2, "checkpoint.keep");
  expect_failure(run.console({"policy", "keep"}), 2, "KEY=VALUE");
  expect_failure(run.console({"policy", "keep_best=1"}), 2, "data.eval");
  expect_failure(run.console({"eval"}), 2, "data.eval");
  expect_failure(run.console({"rm", "../.."}), 2, "checkpoint");
  for (const char* rate : {"0", "nan", "x", "fast"}) EXPECT_EQ(run.console({"lr", rate}).code, 2);
  run.await_steps(1);
  EXPECT_THAT(listing(run.dir() / "journal"), ElementsAre("entry-1"));
}

}  // namespace
}  // namespace troupe
