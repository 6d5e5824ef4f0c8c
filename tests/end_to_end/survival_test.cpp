// What happens to a live job: signals, kills, rivals and disks that refuse.
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>
#include <thread>

#include "core/host_name.h"
#include "tests/end_to_end/expectations.h"
#include "tests/support/token_shards.h"

namespace troupe {
namespace {

constexpr int kPreempted = 75;

void await_first_step(Process& job) { job.await_text("tokens/s"); }

/// Lets the run take two more steps, and compares it with one that nothing disturbed.
void expect_no_trace(const TrainingRun& run, const Arguments& settings, int ranks) {
  const std::int64_t end = run.newest_step() + 2;
  run.train({stop_at(end)}, ranks);
  const TrainingRun reference(settings);
  reference.train({stop_at(end), "checkpoint.every_steps=0"}, ranks);
  expect_same_bits(run, reference, end);
  EXPECT_THAT(listing(run.dir()), Not(Contains(StartsWith("."))));
}

std::int64_t resident_kib(pid_t process) {
  const std::string status = contents("/proc/" + std::to_string(process) + "/status");
  return std::stoll(status.substr(status.find("RssAnon:") + 8));
}

TEST(Signals, ToAnyOneRankMakeAllSaveTheSameStepAndLeave) {
  const Arguments settings = {kEndless, "model.dropout=0.1"};
  const TrainingRun run(settings);
  for (const auto& [signal, rank] :
       {std::pair{SIGTERM, 2}, {SIGINT, 0}, {SIGUSR1, 1}, {SIGHUP, 1}}) {
    const std::int64_t before = run.newest_step();
    Process job(run.command({}, 3));
    await_first_step(job);
    kill(job.pid_of_rank(rank), signal);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.code, kPreempted) << outcome;
    EXPECT_EQ(count_of(outcome.out, "left on a signal"), 1);
    EXPECT_GT(run.newest_step(), before);
    EXPECT_EQ(run.metrics().size(), run.newest_step());
  }
  expect_no_trace(run, settings, 3);
}

TEST(Signals, DuringAnEvaluationLeaveItToTheNextJob) {
  const ScratchDir files;
  const Arguments settings = {"train.steps=2",
                              "data.eval=" + files.write("long.txt", sample_text(600'000))};
  const TrainingRun run(settings);
  Process job(run.command());
  await_first_step(job);
  kill(job.pid(), SIGTERM);
  EXPECT_EQ(job.wait().code, kPreempted);
  EXPECT_THAT(run.steps(), ElementsAre(2));
  EXPECT_THAT(column(run.metrics(), "eval_loss"), IsEmpty());

  run.train({"train.eval_steps=3"});
  const TrainingRun reference(settings);
  reference.train({"train.eval_steps=3"});
  expect_same_bits(run, reference, 2);

  // The checkpoint has that score now, so it is the best and is not evaluated again.
  const Outcome best = run_troupe({"ckpt", "verify", run.dir().string() + "@best"});
  EXPECT_EQ(best.code, 0) << best;
  EXPECT_THAT(run.train().out, testing::Not(HasSubstr("eval loss")));
}

TEST(Signals, EndAJobThatIsStillWaitingForTheFolder) {
  const TrainingRun run({kEndless});
  Process silent(run.command());
  await_first_step(silent);
  kill(silent.pid(), SIGSTOP);
  Process waiting(run.command());
  waiting.await_text("has not given up");
  kill(waiting.pid(), SIGINT);
  EXPECT_EQ(waiting.wait().code, kPreempted);
  EXPECT_THAT(listing(run.dir() / "logs"), ElementsAre("attempt-0001.log"));
}

TEST(TimeLimit, SavesAndLeaves) {
  const TrainingRun run({kEndless});
  const Outcome outcome = run.try_train({"run.time_limit=1.5"}, 2);
  EXPECT_EQ(outcome.code, kPreempted) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("run.time_limit"));
  EXPECT_THAT(run.steps(), ElementsAre(run.metrics().size()));
}

TEST(TimeLimit, OfSlurmIsKeptWhetherItsEnvironmentOrSqueueTellsIt) {
  const TrainingRun run({kEndless, "run.time_limit=1h"});
  const auto soon = [] { return std::to_string(std::time(nullptr) + 6); };
  const std::string squeue = run.files.write("squeue",
                                             "#!/bin/sh\n[ \"$SLURM_TIME_FORMAT $*\" = '%s -h -j "
                                             "77 -o %e' ] && echo $(($(date +%s) + 6))\n");
  std::filesystem::permissions(squeue, std::filesystem::perms::owner_all);
  for (const Arguments& environment :
       {Arguments{"SLURM_JOB_END_TIME=" + soon()},
        Arguments{"SLURM_JOB_ID=77", "PATH=" + run.files.path().string() + ":/usr/bin:/bin"}}) {
    const Outcome outcome = Process(Arguments{"env"} + environment + run.command()).wait();
    EXPECT_EQ(outcome.code, kPreempted) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr("left before Slurm's time limit"));
    EXPECT_EQ(run.newest_step(), run.metrics().size());
  }
}

TEST(SecondJob, IsRefusedAndDisturbsNothing) {
  const TrainingRun run({kEndless});
  Process first(run.command());
  await_first_step(first);
  expect_failure(run.try_train({}, 2), 2, "in use by a running job");
  kill(first.pid(), SIGUSR1);
  EXPECT_EQ(first.wait().code, kPreempted);
  EXPECT_THAT(run.steps(), ElementsAre(run.metrics().size()));
  EXPECT_THAT(listing(run.dir() / "logs"), ElementsAre("attempt-0001.log"));
}

TEST(SecondJob, TakesOverFromAStoppedOneThatCanThenChangeNothing) {
  const Arguments settings = {kEndless, "checkpoint.every_steps=5"};
  const TrainingRun run(settings);
  Process sleeper(run.command());
  sleeper.await("a checkpoint", [&] { return run.newest_step() > 0; });
  kill(sleeper.pid(), SIGSTOP);

  // The short timeout also shortens the wait for the silent job.
  run.train({stop_at(run.newest_step() + 8), "parallel.timeout_s=4"});
  const std::vector<std::int64_t> steps = run.steps();
  const Metrics metrics = run.metrics();
  kill(sleeper.pid(), SIGCONT);
  const Outcome outcome = sleeper.wait();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("another job has taken"));
  EXPECT_EQ(run.steps(), steps);
  EXPECT_EQ(run.metrics(), metrics);
  expect_no_trace(run, settings, kAlone);
}

TEST(Heartbeats, NameAStoppedRankAndEndTheJob) {
  for (const int rank : {0, 1}) {
    const TrainingRun run({kEndless, "parallel.timeout_s=2"});
    const Path ending = run.files / "ending";
    Process job(run.command({}, 2), {"TROUPE_ENDING_FILE=" + ending.string()});
    await_first_step(job);
    kill(job.pid_of_rank(rank), SIGSTOP);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.err,
                testing::ContainsRegex("rank " + std::to_string(rank) + " on .*silent for 2 s"));
    EXPECT_THAT(contents(ending), StartsWith("1\n" + host_name() + "\n"));
    EXPECT_THAT(run_troupe({"console", run.dir(), "status"}).out,
                testing::ContainsRegex("is failed: its job ended with code 1: .*silent"));
  }
}

TEST(Heartbeats, NameARankThatStopsWhileTheJobStarts) {
  const TrainingRun run({kEndless});
  // Rank 0 waits for this job's lease to run out.
  std::filesystem::create_directories(run.dir() / ".job-1-1-1-1-elsewhere");
  Process job(run.command({"parallel.timeout_s=3"}, 2));
  job.await_text("has not given up");
  kill(job.pid_of_rank(1), SIGSTOP);
  expect_failure(job.wait(), 1,
                 "rank 1 on " + host_name() + " (last seen starting) has been silent");
}

TEST(FailedSaves, OnOneRankAreReportedAndTriedAgainWhileTrainingGoesOn) {
  const Arguments settings = {kEndless, "checkpoint.every_steps=20", "checkpoint.keep=2"};
  const TrainingRun run(settings);
  Process job(run.command({}, 2));
  job.await("two checkpoints", [&] { return run.steps().size() >= 2; });

  limit_file_size(job.pid_of_rank(1), 1000);
  job.await("a failure", [&] { return count_of(job.err(), "WAS NOT SAVED") >= 2; });
  const std::vector<std::int64_t> kept = run.steps();
  job.await("more failures", [&] { return count_of(job.err(), "WAS NOT SAVED") >= 6; });
  EXPECT_EQ(run.steps(), kept);
  EXPECT_EQ(kept.size(), 2);
  EXPECT_THAT(job.err(), testing::ContainsRegex("rank 1 on .*File too large"));

  limit_file_size(job.pid_of_rank(1), RLIM_INFINITY);
  job.await("a new checkpoint", [&] { return run.newest_step() > kept.back(); });
  kill(job.pid(), SIGUSR1);
  EXPECT_EQ(job.wait().code, kPreempted);
  expect_no_trace(run, settings, 2);
}

TEST(FailedSaves, OfTheLastStepNeverEndInSuccess) {
  const TrainingRun run({"train.steps=6", "parallel.timeout_s=2.5"});
  run.train({stop_at(3)});
  const Outcome outcome = Process(Arguments{"prlimit", "--fsize=20000"} + run.command()).wait();
  expect_failure(outcome, 1, "step 6 could not be saved");
  EXPECT_EQ(count_of(outcome.err, "STEP 6 WAS NOT SAVED"), 2);
  EXPECT_THAT(run.steps(), ElementsAre(3));
}

TEST(Memory, StaysFlatOverHundredsOfSaves) {
  const TrainingRun run({kEndless, "checkpoint.every_steps=1"});
  Process job(run.command());
  job.await("50 saves", [&] { return run.newest_step() >= 50; });
  const std::int64_t early = resident_kib(job.pid());
  job.await("350 saves", [&] { return run.newest_step() >= 350; });
  EXPECT_LT(resident_kib(job.pid()) - early, 1024);
}

TEST(BadData, MetByOneRankInMidRunEndsTheJobWithItsLastStepSaved) {
  const ScratchDir files;
  const std::string shard = files.write("tokens.bin", token_shard(std::vector<std::uint16_t>(999)));
  const TrainingRun run({kEndless, "data.train=" + shard, "model.vocab=300"});
  Process job(run.command({}, 2));
  await_first_step(job);
  // A corpus too large to check at the start would have had it all along.
  std::fstream(shard).seekp(2000).write("\xff\xff", 2);
  const Outcome outcome = job.wait();
  expect_failure(outcome, 2, "tokens.bin");
  EXPECT_THAT(outcome.err, HasSubstr("65535"));
  EXPECT_THAT(run.steps(), ElementsAre(run.metrics().size()));
}

/// TROUPE_KILLS sets the number of kills.
TEST(Kills, AtRandomMomentsLeaveTheSameBitsAsNone) {
  const char* wanted = std::getenv("TROUPE_KILLS");
  const int kills = wanted == nullptr ? 6 : std::stoi(wanted);
  const Arguments settings = {kEndless, "model.dropout=0.1", "checkpoint.every_steps=1",
                              "checkpoint.keep=2"};
  const TrainingRun run(settings);
  std::mt19937 random(2024);
  for (int round = 0; round < kills; ++round) {
    const std::int64_t before = run.newest_step();
    Process job(run.command({}, 2));
    const pid_t rank = job.pid_of_rank(static_cast<int>(random() % 2));
    // One kill in three falls while the job starts, recovers or restores.
    const bool early = round % 3 == 2;
    if (!early) job.await("a new checkpoint", [&] { return run.newest_step() > before; });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (early ? 200'000 : 40'000)));
    ASSERT_TRUE(job.running()) << job.wait();
    if (random() % 2 == 0) {
      kill(rank, SIGKILL);
      // mpirun can deadlock when a rank dies inside MPI_Init.
      if (!early) job.wait();
    }
    job.kill_all();

    ASSERT_GE(run.newest_step(), before);
    for (const std::int64_t step : run.steps()) ASSERT_NO_THROW((void)run.state(step));
  }
  expect_no_trace(run, settings, 2);
  EXPECT_THAT(listing(run.dir()), Not(Contains("set-aside")));
  EXPECT_EQ(run.steps().size(), 2);
}

}  // namespace
}  // namespace troupe
