// A real mpirun across hosts that are network namespaces; see with-hosts.
#include <regex>

#include "tests/cluster/launched_run.h"

namespace troupe {
namespace {

Arguments with_three_hosts() { return {TROUPE_SOURCE_DIR "/tests/cluster/with-hosts", "3"}; }

/// Three hosts may share two cores.
std::string cluster_of(const std::string& hosts) {
  return fmt::format(
      "kind = 'ssh'\nnetwork = 'eth0'\nssh.hosts = [{}]\n"
      "[environment]\nOMPI_MCA_mpi_yield_when_idle = '1'\nNOTE = '''{}'''\n",
      hosts, kAwkwardText);
}

class Hosts : public testing::Test {
 protected:
  void SetUp() override {
    const Outcome trial = Process({"unshare", "--net", "--pid", "--fork", "--mount-proc", "ip",
                                   "link", "add", "one", "type", "veth", "peer", "name", "two"})
                              .wait();
    if (trial.code != 0) GTEST_SKIP() << "network namespaces need root and iproute2: " << trial.err;
  }

  void start(const std::string& hosts) {
    run_.emplace(cluster_of(hosts),
                 Arguments{kEndless, "checkpoint.every_steps=10", "parallel.timeout_s=4"});
    world_.emplace(with_three_hosts() + run_->launch());
    run_->await_training(*world_, 1);
  }

  /// Runs a shell line on the login host, where the only processes to see are this test's.
  Outcome on_login(const std::string& line) {
    const std::string pid = std::to_string(world_->pid());
    Outcome outcome = Process({"nsenter", "--target", pid, "--mount", "--net", "--uts",
                               "--pid=/proc/" + pid + "/ns/pid_for_children", "sh", "-ec",
                               "PATH=/run/bin:$PATH; " + line})
                          .wait();
    EXPECT_EQ(outcome.code, 0) << line << ": " << outcome;
    return outcome;
  }

  static std::string to_rank_on(const std::string& host, const std::string& action) {
    return fmt::format(
        "for p in $(ip netns pids {}); do "
        "if grep -qs OMPI_COMM_WORLD_RANK /proc/$p/environ; then {}; fi; done",
        host, action);
  }

  Outcome console_on(const std::string& host, const std::string& command) {
    return on_login(fmt::format("ssh {} \"'{}' console '{}' {}\"", host, troupe_command({}).front(),
                                run_->dir().string(), command));
  }

  /// Returns what the job said until it was training again.
  std::string survive(const std::string& line) {
    const std::size_t said = world_->err().size();
    const int starts = count_of(world_->out(), " parameters, in ");
    on_login(line);
    run_->await_training(*world_, starts + 1);
    return world_->err().substr(said);
  }

  /// Stops the run. It must have the bits of one on a single host that had as many ranks at each
  /// step, and that nothing disturbed.
  void expect_right_end(const std::string& console_host) {
    console_on(console_host, "stop");
    const Outcome outcome = world_->wait();
    ASSERT_EQ(outcome.code, 0) << outcome;

    const TrainingRun reference({kEndless});
    const std::regex event(R"( on (\d+) ranks|resuming from .*_(\d+))");
    int ranks = 0;
    int ranks_before = 0;
    for (std::sregex_iterator found(outcome.out.begin(), outcome.out.end(), event), end;
         found != end; ++found) {
      if ((*found)[1].matched) {
        ranks_before = std::exchange(ranks, std::stoi((*found)[1]));
      } else if (ranks != ranks_before) {
        reference.train({stop_at(std::stoll((*found)[2]))}, ranks_before);
      }
    }
    reference.train({stop_at(run_->newest_step())}, ranks);
    expect_same_bits(*run_, reference, run_->newest_step());
  }

  std::optional<LaunchedRun> run_;
  std::optional<Process> world_;
};

TEST_F(Hosts, GiveTheLossesOfOneHostAndKeepPathsAsText) {
  const LaunchedRun run("", {"train.steps=20"});
  const Path folder = run.files / kAwkwardText;
  const std::string program = folder / "troupe";
  std::filesystem::create_directory(folder);
  std::filesystem::create_symlink(troupe_command({}).front(), program);
  run.files.write("cluster.toml", fmt::format("program = '''{}'''\nranks_per_host = 2\n{}", program,
                                              cluster_of("'host1', 'host2'")));
  // The run's folder is given from a working directory of that name, too.
  Arguments launch = run.launch({std::string("run.dir=") + kAwkwardText});
  std::ranges::replace(launch, run.files.path().string(), folder.string());
  const Outcome outcome = Process(with_three_hosts() + launch).wait();
  ASSERT_EQ(outcome.code, 0) << outcome;
  EXPECT_THAT(listing(folder), ElementsAre(kAwkwardText, "troupe"));

  run.train({}, 4);
  EXPECT_EQ(untimed(read_metrics(local_file_system(), folder / kAwkwardText)),
            untimed(run.metrics()));
}

TEST_F(Hosts, OutliveAKilledRankAStoppedRankAndAKilledFirstRank) {
  start("'host1', 'host2'");
  const std::string status = console_on("host3", "status --json").out;
  EXPECT_THAT(status, testing::ContainsRegex("host1(.|\n)*host2"));
  EXPECT_THAT(on_login(to_rank_on("host2", "cat /proc/$p/environ")).out,
              HasSubstr(std::string("NOTE=") + kAwkwardText + '\0'));

  survive(to_rank_on("host2", "kill -KILL $p"));
  EXPECT_THAT(survive(to_rank_on("host2", "kill -STOP $p")),
              HasSubstr("the job failed: rank 1 on host2"));
  survive(to_rank_on("host1", "kill -KILL $p"));
  EXPECT_THAT(world_->out(), Not(HasSubstr("has not given up")));
  expect_right_end("host3");
}

TEST_F(Hosts, OutliveACutLinkAndALostHost) {
  start("'host1', 'host2', 'host3'");
  EXPECT_THAT(survive("ip link set host3 down"), HasSubstr("leaving out host3"));
  on_login("ip link set host3 up");
  const std::string said = survive("ip link set host1 down; kill -KILL $(ip netns pids host1)");
  EXPECT_THAT(said, HasSubstr("leaving out host1"));
  EXPECT_THAT(said, Not(HasSubstr("leaving out host3")));
  expect_right_end("host2");
}

}  // namespace
}  // namespace troupe
