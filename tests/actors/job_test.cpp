// Whole jobs of two ranks in this process, on a disk that is slow, full, stuck or forgetful.
#include "actors/job.h"

#include <gmock/gmock.h>

#include <cerrno>
#include <mutex>
#include <thread>

#include "checkpoint/catalog.h"
#include "diagnostics/log.h"
#include "tests/compute/thread_ranks.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/training_run.h"
#include "training/together.h"

namespace troupe::actors {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Operation = FaultyFileSystem::Operation;

constexpr const char* kRun = "/run";
constexpr const char* kEndless = "train.steps=100000000";

bool touches(const Operation& operation, std::string_view part) {
  return count_of(operation.path.string(), part) > 0;
}

bool writes_tensors(const Operation& operation) {
  return operation.name == "write_at" && touches(operation, ".data");
}

/// A disk with a text on it, and jobs that train on that text.
class Machine {
 public:
  explicit Machine(Arguments settings) : settings_(std::move(settings)) {
    write_file(fs, "/book.txt", sample_text(20'000));
  }

  ExitCode train(const Arguments& settings = {}) {
    const Arguments place = {std::string("run.dir=") + kRun, "data.train=/book.txt"};
    const training::SettingsRequest request(fs, place + small_settings() + settings_ + settings);
    std::array<ExitCode, 2> codes{};
    compute::testing::run_on_ranks(2, [&](compute::Communicator& communicator) {
      ExitCode& code = codes.at(communicator.place().rank);
      try {
        code = run_job(communicator, request.given(), asked_to_leave,
                       [&](auto& watched) { return training::open_run(fs, watched, request); });
      } catch (const training::JobError& error) {
        code = error.code();
      }
    });
    diagnostics::log().copy_to(nullptr);
    EXPECT_EQ(codes[0], codes[1]);
    return codes[0];
  }

  /// The state that an undisturbed job, which saves nothing in the background, has after `step`.
  [[nodiscard]] State expected_state(std::int64_t step) const {
    Machine other(settings_);
    other.train({"train.stop_at=" + std::to_string(step)});
    return other.state(step);
  }

  State state(std::int64_t step) { return read_state(fs, kRun, step); }
  std::vector<std::int64_t> steps() { return checkpoint::list_steps(fs, kRun); }
  int steps_taken() { return count_of(read_file(fs, Path(kRun) / "metrics.jsonl"), "\n"); }
  std::string log() { return read_file(fs, Path(kRun) / "logs" / fs.list("/run/logs").back()); }

  void await_further_steps() {
    for (int report = 0; report < 2; ++report) {
      const int before = steps_taken();
      wait_until("further steps", [&] { return steps_taken() > before; });
    }
  }

  FaultyFileSystem fs;
  std::atomic<bool> asked_to_leave = false;

 private:
  Arguments settings_;
};

TEST(SlowDisk, EverySaveHoldsExactlyTheStateOfItsOwnStep) {
  // Each rank has more than twice as much state as its buffer holds, so the update has to wait.
  Machine machine({"train.steps=3", "model.width=256", "checkpoint.buffer_mb=4"});
  machine.fs.before_each([](const Operation& operation) {
    if (writes_tensors(operation) && touches(operation, "worker_1")) {
      std::this_thread::sleep_for(std::chrono::milliseconds(150));
    }
  });
  ASSERT_EQ(machine.train({"checkpoint.every_steps=1"}), ExitCode::kSuccess);
  ASSERT_THAT(machine.steps(), ElementsAre(1, 2, 3));
  for (const std::int64_t step : machine.steps()) {
    EXPECT_THAT(differences(machine.state(step), machine.expected_state(step)), IsEmpty());
  }
  EXPECT_GT(read_metrics(machine.fs, kRun).back().at("save_wait_ms"), 0);
}

TEST(SlowDisk, TrainingGoesOnBesideASaveWhoseStateIsCopied) {
  Machine machine({kEndless});
  machine.fs.before_each([&](const Operation& operation) {
    if (!writes_tensors(operation) || machine.asked_to_leave) return;
    if (!touches(operation, "worker_1")) return;
    machine.await_further_steps();
    machine.asked_to_leave = true;
  });
  ASSERT_EQ(machine.train({"checkpoint.every_minutes=0.001"}), ExitCode::kPreempted);
  const std::vector<std::int64_t> steps = machine.steps();
  ASSERT_EQ(steps.size(), 2) << "the saves that fell due meanwhile should have merged";
  EXPECT_THAT(differences(machine.state(steps[0]), machine.expected_state(steps[0])), IsEmpty());
}

TEST(StuckDisk, TheSaveIsAbandonedWhichLetsTrainingGoOnAndIsTriedAgain) {
  Machine machine({kEndless, "model.width=256", "checkpoint.buffer_mb=4"});
  std::once_flag stuck;
  machine.fs.before_each([&](const Operation& operation) {
    if (!writes_tensors(operation) || !touches(operation, "worker_1")) return;
    std::call_once(stuck, [&] {
      wait_until("the abandonment", [&] { return count_of(machine.log(), "NOT SAVED") > 0; });
      machine.await_further_steps();
      machine.asked_to_leave = true;
    });
  });
  ASSERT_EQ(machine.train({"checkpoint.every_minutes=0.001", "parallel.timeout_s=2"}),
            ExitCode::kPreempted);
  EXPECT_THAT(machine.log(), HasSubstr("no progress for 2 s"));
  EXPECT_EQ(machine.steps().back(), machine.steps_taken());
}

TEST(FullDisk, CommitsAndDeletesNothingAndLosesNoMetricsUntilThereIsRoom) {
  for (const int error : {ENOSPC, EDQUOT}) {
    Machine machine({"train.steps=12", "checkpoint.keep=1"});
    machine.train({"train.stop_at=3"});
    machine.fs.before_each([&](const Operation& operation) {
      const bool needs_room = operation.name == "write_at" || operation.name == "append";
      const bool started = touches(operation, "save-") || operation.path == "/run/metrics.jsonl";
      if (!needs_room || !started || count_of(machine.log(), "STEP 12 WAS NOT") > 0) return;
      EXPECT_THAT(machine.steps(), ElementsAre(3));
      FaultyFileSystem::fail(operation, error);
    });
    ASSERT_EQ(machine.train({"checkpoint.every_steps=3"}), ExitCode::kSuccess);
    EXPECT_THAT(machine.log(), HasSubstr("STEP 6 WAS NOT SAVED"));
    EXPECT_THAT(machine.log(), HasSubstr(std::generic_category().message(error)));
    EXPECT_EQ(count_of(machine.log(), "metrics are held in memory"), 1);
    EXPECT_THAT(machine.steps(), ElementsAre(12));
    EXPECT_THAT(column(read_metrics(machine.fs, kRun), "step"),
                ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    EXPECT_THAT(differences(machine.state(12), machine.expected_state(12)), IsEmpty());
  }
}

TEST(FullDisk, ASaveThatFailsInItsCommitIsTriedAgainWithoutBeingDue) {
  Machine machine({kEndless});
  std::atomic<int> commits = 0;
  machine.fs.before_each([&](const Operation& operation) {
    if (operation.name != "create" || !touches(operation, "manifest")) return;
    if (++commits == 1) FaultyFileSystem::fail(operation, ENOSPC);
    machine.asked_to_leave = true;
  });
  // A branch saves once at its start, and then not for five minutes.
  Machine source({"train.steps=1"});
  source.train();
  make_directories(machine.fs, "/source");
  for (const std::string& name : source.fs.list("/run/checkpoint_1")) {
    machine.fs.open_to_append("/source/" + name)
        ->append(read_file(source.fs, "/run/checkpoint_1/" + name));
  }
  ASSERT_EQ(machine.train({"run.branch_from=/source"}), ExitCode::kPreempted);
  EXPECT_THAT(machine.log(), HasSubstr("STEP 1 WAS NOT SAVED"));
  EXPECT_EQ(machine.steps().size(), 2);
}

TEST(FailingDisk, AReadErrorStopsTheJobAndIsNotTakenForDamage) {
  Machine machine({"train.steps=9", "checkpoint.every_steps=3"});
  machine.train({"train.stop_at=6"});
  machine.fs.before_each([](const Operation& operation) {
    if (touches(operation, "checkpoint_6/ckpt.data-00001")) FaultyFileSystem::fail(operation, EIO);
  });
  EXPECT_EQ(machine.train(), ExitCode::kFailure);
  EXPECT_THAT(machine.steps(), ElementsAre(3, 6));
  EXPECT_EQ(machine.steps_taken(), 6);
}

TEST(StartUp, TakesUpTheOrdersThatAreLeftMeanwhile) {
  Machine machine({"train.steps=4", "checkpoint.every_steps=1"});
  machine.train({"train.stop_at=1", "checkpoint.keep=2"});
  training::add_to_journal(machine.fs, kRun, {.event = "stop"});
  std::once_flag restoring;
  machine.fs.before_each([&](const Operation& operation) {
    if (operation.name != "open" || !touches(operation, "ckpt.data")) return;
    std::call_once(restoring, [&] {
      training::add_to_journal(machine.fs, kRun, {.event = "resume"});
      training::add_to_journal(
          machine.fs, kRun, {.event = "policy", .values = {{"checkpoint.keep", std::int64_t{9}}}});
    });
  });
  // The launch's new value is older than the policy, and must not overrule it.
  ASSERT_EQ(machine.train({"checkpoint.keep=1"}), ExitCode::kSuccess);
  EXPECT_THAT(machine.steps(), ElementsAre(1, 2, 3, 4));
  machine.train({"checkpoint.keep=1", "train.steps=5"});
  EXPECT_THAT(machine.steps(), ElementsAre(1, 2, 3, 4, 5));
}

TEST(PowerLoss, NeverLeavesACheckpointWhoseStepsAreMissingFromTheMetrics) {
  Machine machine({"train.steps=6", "checkpoint.every_steps=2"});
  std::atomic<int> checked = 0;
  machine.fs.before_each([&](const Operation& operation) {
    if (!operation.changes_something()) return;
    const auto survivor = machine.fs.after_crash(FaultyFileSystem::Crash::kPower);
    const std::vector<std::int64_t> steps = checkpoint::list_steps(*survivor, kRun);
    if (steps.empty()) return;
    EXPECT_GE(read_metrics(*survivor, kRun).size(), steps.back());
    ++checked;
  });
  EXPECT_EQ(machine.train(), ExitCode::kSuccess);
  EXPECT_GT(checked, 10);
}

}  // namespace
}  // namespace troupe::actors
