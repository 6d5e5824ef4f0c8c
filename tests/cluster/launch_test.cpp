// The supervisor: on real ranks of this host, and with stand-ins for mpirun, ssh and Slurm.
#include <csignal>
#include <sstream>

#include "launcher/cluster/slurm.h"
#include "launcher/cluster/supervisor.h"
#include "tests/cluster/launched_run.h"
#include "training/journal.h"

namespace troupe::launcher {
namespace {

constexpr int kPreempted = 75;
constexpr const char* kTwoRanks = "kind = 'local'\nranks_per_host = 2\n";

std::vector<pid_t> children_of(pid_t parent) {
  std::istringstream listed(contents(fmt::format("/proc/{0}/task/{0}/children", parent)));
  return {std::istream_iterator<pid_t>(listed), {}};
}

pid_t mpirun_of(const Process& launch) { return children_of(launch.pid()).at(0); }

/// A line for a stand-in that ends as ranks do.
std::string ends_with(int code, const std::string& host = "",
                      const std::string& reason = "it broke") {
  return fmt::format(R"(printf '{0}\n{1}\n{2}' >"$TROUPE_ENDING_FILE"; exit {0})", code, host,
                     reason);
}

std::string status_of(const TrainingRun& run) {
  return run_troupe({"console", run.dir(), "status"}).out;
}

/// Leaves the run as a job does that has lost a rank.
void fail_once(const TrainingRun& run) {
  run.train({"train.steps=9", stop_at(1)});
  training::add_to_journal(local_file_system(), run.dir(),
                           {.event = "failed", .text = "lost rank 1", .exit_code = 1});
}

TEST(Launch, RestartsAfterAKilledRankAndSavesOnEachSignal) {
  const Arguments settings = {kEndless, "checkpoint.every_steps=10"};
  const LaunchedRun run(kTwoRanks, settings);
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    Process launch(run.launch());
    run.await_training(launch, 1);
    if (signal == SIGTERM) {
      kill(children_of(mpirun_of(launch)).back(), SIGKILL);
      run.await_training(launch, 2);
      kill(mpirun_of(launch), SIGTERM);  // A service manager signals every process.
    }
    kill(launch.pid(), signal);
    const Outcome outcome = launch.wait();
    EXPECT_EQ(outcome.code, kPreempted) << outcome;
    EXPECT_EQ(count_of(outcome.out, "restarting"), signal == SIGTERM ? 1 : 0) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr("left on a signal"));
    EXPECT_EQ(run.metrics().size(), run.newest_step());
  }
  const std::int64_t end = run.newest_step() + 2;
  EXPECT_EQ(Process(run.launch({stop_at(end)})).wait().code, 0);
  const TrainingRun reference({kEndless});
  reference.train({stop_at(end)}, 2);
  expect_same_bits(run, reference, end);
  EXPECT_THAT(listing(run.dir() / "logs"), Not(Contains(StartsWith("."))));
}

TEST(Launch, ASignalWhileMpirunStartsIsNotLost) {
  const LaunchedRun run(kTwoRanks, {kEndless});
  Process launch(run.launch());
  launch.await("mpirun", [&] { return !children_of(launch.pid()).empty(); });
  kill(launch.pid(), SIGTERM);
  const Outcome outcome = launch.wait();
  EXPECT_EQ(outcome.code, kPreempted) << outcome;
}

TEST(Launch, TakesItsRanksAlongWhenItIsKilled) {
  const LaunchedRun run(kTwoRanks, {kEndless, "checkpoint.every_steps=10"});
  Process launch(run.launch());
  run.await_training(launch, 1);
  const std::vector<pid_t> ranks = children_of(mpirun_of(launch));
  ASSERT_EQ(ranks.size(), 2);
  kill(launch.pid(), SIGKILL);
  for (const pid_t rank : ranks) {
    wait_until("a rank to end",
               [&] { return !std::filesystem::exists(fmt::format("/proc/{}/exe", rank)); });
  }
}

TEST(Launch, DoesNotRetryBadInputOrANaN) {
  const LaunchedRun run(kTwoRanks);
  expect_failure(Process(run.launch({"train.step=1"})).wait(), 2, "did you mean 'train.steps'");
  expect_failure(Process(run.launch({"data.train=missing.txt"})).wait(), 2, "missing.txt");
  EXPECT_FALSE(std::filesystem::exists(run.dir()));

  const Outcome outcome = Process(run.launch({"optimizer.lr=1e30", "train.steps=9"})).wait();
  EXPECT_EQ(outcome.code, 3) << outcome;
  EXPECT_EQ(count_of(outcome.out, " parameters, in "), 1) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("no restart can help: step "));
}

TEST(Launch, NamesAMissingMpirunOrProgram) {
  const LaunchedRun lost("kind = 'local'\nprogram = '/no/troupe'");
  expect_failure(Process(lost.launch()).wait(), 2, "there is no program \"/no/troupe\"");
  const LaunchedRun run("kind = 'local'\nmpirun = '/no/mpirun'");
  expect_failure(Process(run.launch()).wait(), 2, "cannot start /no/mpirun: No such file");
}

TEST(Restarts, AreBoundedUnlessTheRunAdvancesAndShareTheTimeLimit) {
  const LaunchedRun run("kind = 'local'\nrestarts = 1");
  run.train({"train.steps=1"});
  run.fake("mpirun",
           R"([ "$TROUPE_TRY" -gt 2 ] || cp -r run/checkpoint_1 run/checkpoint_1$TROUPE_TRY
                        exit 137)");
  expect_failure(Process(run.launch({"run.time_limit=1h"})).wait(), 1, "giving up after 1");
  EXPECT_EQ(count_of(run.calls("mpirun"), "\n"), 4);
  EXPECT_EQ(count_of(run.calls("mpirun"), "run.time_limit=1h run.time_limit=3"), 3);
}

TEST(Restarts, KeepTheSettingsOfTheLaunchWhenTheFileIsEdited) {
  const LaunchedRun run("kind = 'local'");
  run.files.write("base.toml", "run.dir = 'run'\noptimizer.lr = 0.5\n");
  run.fake("mpirun", R"(for file; do :; done; cat "$file"
                        echo optimizer.lr = 9 >base.toml; [ "$TROUPE_TRY" = 1 ])");
  const Outcome outcome =
      Process(run.among_fakes(troupe_command({"launch", "cluster.toml", "base.toml"}))).wait();
  EXPECT_EQ(outcome.code, 0) << outcome;
  EXPECT_EQ(count_of(outcome.out, "optimizer.lr = 0.5"), 2) << outcome;
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
}

TEST(Restarts, GetNoOutputThatHasLostItsReader) {
  const LaunchedRun run("kind = 'local'\nrestarts = 1");
  // The first try overfills the pipe, so it ends only once that is closed.
  run.fake("mpirun", R"([ "$TROUPE_TRY" = 1 ] && exec /bin/echo step; seq 100000; exit 1)");
  const Arguments piped = {"bash", "-o", "pipefail", "-c", R"("$@" | true)", "bash"};
  const Outcome outcome = Process(piped + run.launch()).wait();
  EXPECT_EQ(outcome.code, 0) << outcome;
}

TEST(Restarts, KeepAWatchGoingForAsLongAsTheirSupervisorLives) {
  const LaunchedRun run("kind = 'local'");
  fail_once(run);
  run.fake("mpirun", "exec sleep 600");
  Process launch(run.launch());
  launch.await("mpirun", [&] { return !run.calls("mpirun").empty(); });
  Process watch(troupe_command({"console", run.dir(), "watch", "--every=0.1"}));
  watch.await("three looks", [&] { return count_of(watch.out(), "is restarting: ") >= 3; });
  kill(launch.pid(), SIGKILL);
  EXPECT_EQ(launch.wait().code, 128 + SIGKILL);
  EXPECT_THAT(watch.wait().out, HasSubstr("is failed: its job ended with code 1: lost rank 1"));

  run.fake("mpirun", "");
  EXPECT_EQ(Process(run.launch()).wait().code, 0);
  EXPECT_THAT(listing(run.dir() / "logs"), Not(Contains(".supervisor")));
}

TEST(Restarts, ThatAreUsedUpLeaveARunFailedThoughNoRankCouldSaySo) {
  const LaunchedRun run("kind = 'local'\nrestarts = 0");
  run.train({"train.steps=9", stop_at(1)});
  run.fake("mpirun", "exit 137");
  EXPECT_EQ(Process(run.launch()).wait().code, 1);
  EXPECT_THAT(status_of(run), HasSubstr("is failed: its job ended with code 1: mpirun ended"));
}

TEST(Restarts, PauseEverLonger) {
  for (const auto& [failures, seconds] : {std::pair{1, 0}, {2, 2}, {5, 128}, {100'000, 300}}) {
    EXPECT_EQ(pause_before_restart(failures), Seconds(seconds));
  }
}

TEST(JobWatch, EndsAStarterThatHangsAndAllThatItStarted) {
  const ScratchDir files;
  const std::atomic<bool> never = false;
  const std::string hang = R"(set -m; sleep 600 & echo $! >"$0/pid"; wait)";
  const JobEnding ending = watch_job(local_file_system(), {{"bash", "-c", hang, files.path()}},
                                     {files.path(), files / "ending", Seconds(1), never});
  EXPECT_EQ(ending.code, ExitCode::kFailure);
  EXPECT_THAT(ending.reason, HasSubstr("no sign of life"));
  const Path left = fmt::format("/proc/{}/exe", std::stoi(contents(files / "pid")));
  wait_until("its child to end", [&] { return !std::filesystem::exists(left); });
}

TEST(SshHosts, OneThatDoesNotAnswerAtTheStartIsRefused) {
  const LaunchedRun run(
      "kind = 'ssh'\nssh = {hosts = ['a', 'b', 'c'], command = 'go', timeout = 3}");
  run.fake("go", "case $1 in b) echo Permission denied >&2; exit 255;; c) sleep 600;; esac");
  expect_failure(Process(run.launch()).wait(), 2,
                 "\n  b: Permission denied (code 255)\n  c: it did not answer in 3 s");
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
}

TEST(SshHosts, OneThatDoesNotShareTheRunsFolderIsRefused) {
  const LaunchedRun run("kind = 'ssh'\nssh = {hosts = ['a', 'b'], command = 'go'}");
  run.fake("go", R"sh([ $1 = a ] && exec sh -c "$2"; echo "$2" | sed s,/logs/,/own/, | sh)sh");
  expect_failure(Process(run.launch()).wait(), 2, "run.dir under the same paths as here:\n  b: ");
}

TEST(SshHosts, OneThatFailsAndThenRefusesToStartIsLeftOut) {
  for (const auto& [refusing, code] : {std::pair{"b", 0}, {"a", 2}}) {
    const LaunchedRun run("kind = 'ssh'\nssh = {hosts = ['a', 'b'], command = 'go'}");
    run.fake("go", "echo $1");
    const std::string refusal = fmt::format("rank 1 on {}: 2 ranks would share GPU 0", refusing);
    run.fake("mpirun", fmt::format("case $TROUPE_TRY in 0) {};; 1) {};; esac", ends_with(1, "b"),
                                   ends_with(2, "", refusal)));
    EXPECT_EQ(Process(run.launch()).wait().code, code);
    EXPECT_EQ(count_of(run.calls("mpirun"), "--host a:1 "), code == 0 ? 1 : 0);
  }
}

TEST(SshHosts, OneThatIsBlamedTwiceInARowIsLeftOutIfEnoughRemain) {
  for (const auto& [least, last] : {std::pair{1, "a:1"}, {2, "a:1,b:1"}}) {
    const LaunchedRun run(fmt::format(
        "kind = 'ssh'\n[ssh]\nhosts = ['a', 'b']\ncommand = 'go'\nmin_hosts = {}", least));
    run.fake("go", "echo Welcome; echo $1.example");
    run.fake("mpirun",
             R"([ "$TROUPE_TRY" -lt 2 ] || { echo "$*"; exit 0; }; )" + ends_with(1, "b.example"));
    const Outcome outcome = Process(run.launch()).wait();
    EXPECT_EQ(outcome.code, 0) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr(fmt::format("--host {} ", last)));
    EXPECT_EQ(count_of(run.calls("mpirun"), "a:1,b:1"), least + 1);
  }
}

/// A submitted batch script, with stand-ins for Slurm's commands. scripts/slurm-check has real
/// ones.
class BatchJob : public testing::Test {
 protected:
  void SetUp() override {
    run.fake("srun", "echo pmix_v4");
    run.fake("sbatch", "echo '7;main'");
    run.fake("scontrol", "");
    const Outcome submitted = Process(run.launch()).wait();
    ASSERT_THAT(submitted.out, HasSubstr("submitted job 7;")) << submitted;
  }

  /// Runs the script once. `state` is what squeue says, and `job` what srun does.
  Outcome allocate(const std::string& state, const std::string& job) {
    run.fake("squeue", fmt::format("case $* in *%x) echo old;; *) echo {};; esac", state));
    run.fake("srun", job);
    return Process(run.among_fakes({"bash", "run/logs/slurm-7.sbatch"}), {"SLURM_JOB_ID=7"}).wait();
  }

  [[nodiscard]] int requeues() const { return count_of(run.calls("scontrol"), "requeue 7\n"); }

  static constexpr const char* kRunning = "RUNNING N/A None";
  const LaunchedRun run{"kind = 'slurm'\nrestarts = 2"};
};

TEST_F(BatchJob, PreemptionsUseUpNoTry) {
  for (int round = 1; round <= 4; ++round) {
    EXPECT_EQ(allocate("RUNNING 2026-01-01T00:00:00 None", ends_with(kPreempted)).code, kPreempted);
    EXPECT_EQ(requeues(), round);
  }
  EXPECT_THAT(allocate(kRunning, "exit 137").err, HasSubstr("2 of 2 restarts left"));
}

TEST_F(BatchJob, IsNotRequeuedOnceCancelledFinishedOrRefused) {
  EXPECT_EQ(allocate("COMPLETING N/A None", ends_with(kPreempted)).code, kPreempted);
  for (const int code : {0, 2, 3}) EXPECT_EQ(allocate(kRunning, ends_with(code)).code, code);
  EXPECT_EQ(requeues(), 0);
}

TEST_F(BatchJob, RestartsInPlaceThenRequeuesWithoutTheHostAndThenGivesUp) {
  allocate(kRunning, ends_with(1, "n2.example"));
  EXPECT_EQ(count_of(run.calls("srun"), " train "), 2);
  EXPECT_EQ(run.calls("scontrol"), "requeue 7\nupdate JobId=7 ExcNodeList=old,n2\n");
  expect_failure(allocate(kRunning, ends_with(1)), 1, "giving up after 2");
  EXPECT_EQ(requeues(), 1);
}

TEST_F(BatchJob, IsNoLongerFailedOnceItIsRequeued) {
  fail_once(run);
  EXPECT_THAT(status_of(run), HasSubstr("is failed"));
  allocate("RUNNING 2026-01-01T00:00:00 None", ends_with(1));
  EXPECT_EQ(requeues(), 1);
  EXPECT_THAT(status_of(run), Not(HasSubstr("failed")));
}

TEST(Slurm, IsWaitedForWhileItsControllerIsDownAndNoLonger) {
  const LaunchedRun run("");
  const std::string path = std::getenv("PATH");
  const Path before = std::filesystem::current_path();
  setenv("PATH", fmt::format("{}:{}", (run.files / "bin").string(), path).c_str(), 1);
  std::filesystem::current_path(run.files.path());

  run.fake("squeue", "[ $(wc -l <squeue.calls) -eq 12 ] && echo RUNNING");
  run.fake("scontrol", "echo 'Slurmctld(primary) at a is DOWN'");
  EXPECT_EQ(insist({"squeue"}, Seconds(0)), "RUNNING");
  run.fake("scontrol", "echo 'Slurmctld(primary) at a is DOWN\nSlurmctld(backup) at b is UP'");
  EXPECT_THROW(insist({"squeue"}, Seconds(0)), Error);
  EXPECT_EQ(count_of(run.calls("squeue"), "\n"), 12 + 6);

  std::filesystem::current_path(before);
  setenv("PATH", path.c_str(), 1);
}

TEST_F(BatchJob, AllocationsThatAchieveNothingAreBounded) {
  allocate("COMPLETING N/A TimeLimit", ends_with(kPreempted));
  EXPECT_EQ(requeues(), 1);
  for (int node_failure = 0; node_failure < 2; ++node_failure) {
    EXPECT_EQ(allocate(kRunning, "kill -KILL $PPID").code, 128 + SIGKILL);
  }
  expect_failure(allocate(kRunning, "exit 0"), 1, "ended without a warning; giving up");
}

TEST_F(BatchJob, CountsProgressFromARewind) {
  run.train({"train.steps=1"});
  const auto saves = [](int step) {
    return fmt::format("cp -r run/checkpoint_1 run/checkpoint_{}; ", step) + ends_with(kPreempted);
  };
  allocate(kRunning, saves(90));
  std::filesystem::remove_all(run.dir() / "checkpoint_90");
  EXPECT_THAT(allocate(kRunning, saves(2)).err, Not(HasSubstr("the job failed")));
}

TEST_F(BatchJob, IsRefusedEarlyIfSlurmCannotRunIt) {
  EXPECT_THAT(Process(run.launch({"data.train=missing.txt"})).wait().err, HasSubstr("missing.txt"));
  run.fake("sbatch", "echo Invalid account >&2; exit 1");
  expect_failure(Process(run.launch()).wait(), 2, "Invalid account");
  run.fake("srun", "echo none pmi2");
  expect_failure(Process(run.launch()).wait(), 2, "set slurm.mpi = \"mpirun\"");
  EXPECT_THAT(listing(run.dir() / "logs"), ElementsAre("slurm-7.sbatch"));
}

}  // namespace
}  // namespace troupe::launcher
