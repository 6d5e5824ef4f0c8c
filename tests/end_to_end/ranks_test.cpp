// What the ranks check of each other, and of how they were started, before they train.
#include "core/host_name.h"
#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

/// Rank 0 trains `run`, and rank 1 runs `second`. A shell chooses, as the mpirun of Open MPI 5.0.7
/// crashes on two programs with a colon between them.
Outcome beside(const TrainingRun& run, const Arguments& second) {
  const Arguments first = run.command();
  Arguments mpirun = run.command({}, 2);
  mpirun.resize(mpirun.size() - first.size());
  const Arguments choice = {"bash", "-c",
                            R"(((OMPI_COMM_WORLD_RANK)) && exec "${@:$0+1}"; exec "${@:1:$0}")",
                            std::to_string(first.size())};
  return Process(mpirun + choice + first + second).wait();
}

std::string second_rank() { return "rank 1 on " + host_name() + ": "; }

TEST(Ranks, RefuseAnotherBuildOrOtherSettingsBeforeAFolderIsMade) {
  const TrainingRun run({"train.steps=2"});
  Arguments other_build = run.command();
  other_build.front() = run.files.write("troupe", contents(other_build.front()) + "patched");
  std::filesystem::permissions(other_build.front(), std::filesystem::perms::owner_all);
  expect_failure(beside(run, other_build), 2, second_rank() + "the ranks run different builds");
  expect_failure(beside(run, run.command({"optimizer.lr=0.5"})), 2,
                 second_rank() +
                     "the ranks were given different settings: it has optimizer.lr=0.5, "
                     "but rank 0 on " +
                     host_name() + " has optimizer.lr=0.01");
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
}

TEST(Ranks, RefuseOtherDataButNotACopyOfIt) {
  const TrainingRun run({"train.steps=2"});
  const auto reading = [&](const std::string& text) {
    return run.command({"data.train=" + run.files.write("local.txt", text), "run.threads=2"});
  };
  expect_failure(beside(run, reading(sample_text(20'000, 2))), 2,
                 second_rank() + "the ranks read different data");
  EXPECT_EQ(beside(run, reading(contents(run.text_file))).code, 0);
}

TEST(Ranks, RefuseAFolderThatTheyDoNotShare) {
  const TrainingRun run({"train.steps=2", "parallel.timeout_s=2"});
  expect_failure(beside(run, run.command({"run.dir=" + (run.files / "local").string()})), 2,
                 second_rank() + "run.dir must be one folder that all ranks share");
}

TEST(Ranks, RefuseAnAddressThatIsNotRankZerosBeforeAFolderIsMade) {
  const TrainingRun run;
  // A link-local address without an interface, which no host can bind.
  expect_failure(run.try_train({"run.listen=fe80::1"}, 2), 2, "run.listen");
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
}

TEST(Ranks, ThatSrunLeftUnconnectedAreRefusedWithTheCure) {
  const TrainingRun run({"train.steps=1"});
  const Arguments batch_script = {"SLURM_NTASKS=4", "SLURM_PROCID=0"};
  const Arguments task = batch_script + Arguments{"SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=4"};
  expect_failure(Process(run.command(), task).wait(), 2, "srun --mpi=pmix");
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
  EXPECT_EQ(Process(run.command(), batch_script).wait().code, 0);
  EXPECT_EQ(Process(run.command({}, 1), task).wait().code, 0);
}

TEST(Ranks, ThatSrunHasBoundSaySoWithTheFlag) {
  const TrainingRun run({"train.steps=1"});
  const Arguments task = {"SLURM_STEP_NUM_TASKS=1", "SLURM_CPUS_ON_NODE=4096"};
  EXPECT_EQ(count_of(Process(run.command(), task).wait().err, "srun --cpus-per-task=4096"), 1);
}

}  // namespace
}  // namespace troupe
