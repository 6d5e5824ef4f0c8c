// Each operation on the disk in turn is made to fail, or is where the power goes or a rival acts.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <thread>

#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/writer.h"
#include "checkpoint/catalog.h"
#include "checkpoint/pins.h"
#include "checkpoint/removal.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/faulty_file_system.h"

namespace troupe::checkpoint {
namespace {

using Crash = FaultyFileSystem::Crash;
using Operation = FaultyFileSystem::Operation;
using Action = std::function<void(FaultyFileSystem&)>;
/// Examines what a restart finds. `acknowledged` tells whether the action had returned.
using Check = std::function<void(FileSystem&, bool acknowledged)>;

/// Calls `event` before the action's operation number `moment`. Returns false if it has no such.
/// The heartbeat's own operations, which come at any time, are not counted.
bool run_with_event(FaultyFileSystem& fs, const Action& action, int moment, bool changes_only,
                    const FaultyFileSystem::Hook& event) {
  std::atomic<int> count = 0;
  fs.before_each([&, caller = std::this_thread::get_id()](const Operation& operation) {
    const bool is_data = operation.describe().find("save-") != std::string::npos ||
                         operation.describe().find(".data-") != std::string::npos;
    if (std::this_thread::get_id() != caller && !is_data) return;
    if ((!changes_only || operation.changes_something()) && count++ == moment) event(operation);
  });
  action(fs);
  fs.before_each({});
  return count > moment;
}

void check_crashes(const FaultyFileSystem& fs, const Check& check, bool acknowledged, int seed) {
  check(*fs.after_crash(Crash::kProcess), acknowledged);
  check(*fs.after_crash(Crash::kPower), acknowledged);
  for (int draw = 0; draw < 3; ++draw) {
    check(*fs.after_crash(Crash::kPowerAtRandom, seed * 3 + draw), acknowledged);
  }
}

/// Crashes before each change and after the last, then fails each operation.
void sweep(const FaultyFileSystem& start, const Action& action, const Check& check) {
  std::vector<std::pair<std::string, std::unique_ptr<FaultyFileSystem>>> moments;
  std::mutex mutex;
  const auto fs = start.after_crash(Crash::kProcess);
  fs->before_each([&](const Operation& operation) {
    if (!operation.changes_something()) return;
    const std::scoped_lock lock(mutex);
    moments.emplace_back(operation.describe(), fs->after_crash(Crash::kProcess));
  });
  action(*fs);
  fs->before_each({});
  ASSERT_GE(moments.size(), 2);
  int seed = 0;
  for (const auto& [operation, state] : moments) {
    SCOPED_TRACE("crash before " + operation);
    ASSERT_NO_THROW(check_crashes(*state, check, false, ++seed));
  }
  check_crashes(*fs, check, true, 0);

  for (int moment = 0;; ++moment) {
    const auto failing = start.after_crash(Crash::kProcess);
    bool acknowledged = false;
    std::string failed;
    const Action attempt = [&](FaultyFileSystem& disk) {
      acknowledged = try_to([&] { action(disk); });
    };
    if (!run_with_event(*failing, attempt, moment, false, [&](const Operation& operation) {
          failed = operation.describe();
          FaultyFileSystem::fail(operation, moment % 2 == 0 ? ENOSPC : EDQUOT);
        })) {
      break;
    }
    SCOPED_TRACE("failure of " + failed);
    ASSERT_NO_THROW(check(*failing->after_crash(Crash::kPower), acknowledged));
    ASSERT_NO_THROW(check(*failing, acknowledged));
  }
}

/// Takes the run as a restart does, checks that all its checkpoints are whole and that nothing is
/// left over, and returns their steps.
Steps restart(FileSystem& fs) {
  std::ignore = SampleJob(fs);
  const Steps steps = list_steps(fs, "run");
  for (const std::int64_t step : steps) check_resumable(fs, step);
  std::vector<std::string> names = fs.list("run");
  std::erase_if(names, [](const std::string& name) {
    return name == "set-aside" || name.starts_with("checkpoint.tmp");
  });
  EXPECT_EQ(names.size(), steps.size() + 1) << testing::PrintToString(names);
  EXPECT_EQ(read_state_file(fs, "run").back(), locate(fs, "run").prefix);
  return steps;
}

bool has(const Steps& steps, std::int64_t step) { return std::ranges::count(steps, step) != 0; }

class Crashes : public testing::Test {
 protected:
  Crashes() {
    SampleJob job(start_);
    job.save(1);
    job.save(2);
  }

  FaultyFileSystem start_;
};

TEST(FaultyFileSystem, ForgetsExactlyWhatWasNotSynced) {
  FaultyFileSystem fs;
  write_file(fs, "kept", "synced");
  fs.open_to_append("kept")->append(" and more");
  fs.sync_directory("/");
  write_file(fs, "unnamed", "synced");
  fs.rename("kept", "moved");
  using Tree = std::map<std::string, std::string>;
  EXPECT_EQ(tree_of(*fs.after_crash(Crash::kPower), "/"), (Tree{{"/kept", "synced"}}));
  EXPECT_EQ(tree_of(*fs.after_crash(Crash::kProcess), "/"),
            (Tree{{"/moved", "synced and more"}, {"/unnamed", "synced"}}));
}

TEST_F(Crashes, InASaveLeaveTheLastCommitWhole) {
  sweep(
      start_, [](FileSystem& fs) { SampleJob(fs).save(3); },
      [](FileSystem& fs, bool acknowledged) {
        const Steps steps = restart(fs);
        EXPECT_EQ(steps, acknowledged || has(steps, 3) ? (Steps{1, 2, 3}) : (Steps{1, 2}));
      });
}

TEST_F(Crashes, InRetentionLeaveEachCheckpointWholeOrGone) {
  SampleJob(start_).save(3);
  sweep(
      start_,
      [](FileSystem& fs) { SampleJob(fs).folder.apply_retention({.keep = 2, .keep_dataset = 1}); },
      [](FileSystem& fs, bool acknowledged) {
        const Steps steps = restart(fs);
        EXPECT_EQ(steps, !acknowledged && has(steps, 1) ? (Steps{1, 2, 3}) : (Steps{2, 3}));
        EXPECT_TRUE(list_saved(fs, "run").back().has_data_state);
      });
}

TEST_F(Crashes, InARemovalByHandLeaveItWholeOrGone) {
  sweep(
      start_, [](FileSystem& fs) { remove_checkpoint(fs, "run/checkpoint_1"); },
      [](FileSystem& fs, bool acknowledged) {
        const Steps steps = restart(fs);
        EXPECT_EQ(steps, !acknowledged && has(steps, 1) ? (Steps{1, 2}) : Steps{2});
      });
}

TEST_F(Crashes, InPinningLoseNoPinThatWasAcknowledged) {
  sweep(
      start_, [](FileSystem& fs) { pin(fs, "run/checkpoint_1", "why"); },
      [](FileSystem& fs, bool acknowledged) {
        const bool pinned = is_pinned(fs, "run/checkpoint_1");
        EXPECT_TRUE(pinned || !acknowledged);
        SampleJob(fs).folder.apply_retention({.keep = 1});
        EXPECT_EQ(restart(fs), pinned ? (Steps{1, 2}) : Steps{2});
        EXPECT_TRUE(!pinned || read_file(fs, "run/checkpoint_1/PINNED") == "why");
      });
}

TEST_F(Crashes, InARewindLeaveItAllDoneOrNotBegun) {
  SampleJob(start_).save(3);
  sweep(
      start_, [](FileSystem& fs) { SampleJob(fs).folder.rewind(1, 7); },
      [](FileSystem& fs, bool acknowledged) {
        const Steps steps = restart(fs);
        const bool done = acknowledged || steps.size() < 3;
        EXPECT_EQ(steps, done ? Steps{1} : (Steps{1, 2, 3}));
        EXPECT_EQ(list_steps(fs, "run/set-aside"), done ? (Steps{2, 3}) : Steps{});
        EXPECT_EQ(batches_to_skip(fs, "run/checkpoint_1"), done ? 7 : 0);
      });
}

TEST_F(Crashes, InReclaimingLoseNoPinnedCheckpoint) {
  // A job died after taking checkpoint_1 out, and before it saw the pin that had just been made.
  pin(start_, "run/checkpoint_1");
  const Path dead = "run/.job-1-1-1-1-elsewhere";
  make_directories(start_, dead / "save-3/worker_0");
  start_.rename("run/checkpoint_1", dead / "held-checkpoint_1");
  sweep(
      start_, [](FileSystem& fs) { std::ignore = SampleJob(fs); },
      [](FileSystem& fs, bool) {
        EXPECT_EQ(restart(fs), (Steps{1, 2}));
        EXPECT_TRUE(is_pinned(fs, "run/checkpoint_1"));
      });
}

TEST_F(Crashes, InAMergeLoseNoTensor) {
  const std::vector<Path> inputs{"a/ckpt", "b/ckpt"};
  const auto tensor = HostTensor::of<int>(DType::kInt32, {2}, {4, 2});
  FaultyFileSystem start;
  for (const Path& input : inputs) {
    BundleWriter writer(start, input);
    writer.add(input, tensor);
    writer.finish();
  }
  for (const Path destination : {"merged/deep/ckpt", "b/ckpt"}) {
    sweep(
        start, [&](FileSystem& fs) { merge_bundles(fs, inputs, destination); },
        [&](FileSystem& fs, bool acknowledged) {
          if (!exists(fs, index_file(destination)) ||
              BundleReader(fs, destination).names().size() < 2) {
            EXPECT_FALSE(acknowledged);
            merge_bundles(fs, inputs, destination);
          }
          const BundleReader merged(fs, destination);
          for (const Path& input : inputs) EXPECT_TRUE(merged.read(input) == tensor);
        });
  }
}

TEST_F(Crashes, NeverTakeAPinThatRacedWithARemoval) {
  const std::vector<Action> removals{
      [](FileSystem& fs) { SampleJob(fs).folder.apply_retention({.keep = 1}); },
      [](FileSystem& fs) { remove_checkpoint(fs, "run/checkpoint_1"); },
      [](FileSystem& fs) { remove_data_state(fs, "run/checkpoint_1"); }};
  const Action pinning = [](FileSystem& fs) { pin(fs, "run/checkpoint_1"); };
  for (const Action& removal : removals) {
    int acknowledged = 0;
    for (int moment = 0;; ++moment) {
      const auto fs = start_.after_crash(Crash::kProcess);
      std::map<std::string, std::string> pinned;
      if (!run_with_event(*fs, removal, moment, false, [&](const Operation&) {
            if (error_of<InputError>([&] { pinning(*fs); }).starts_with("nothing")) {
              pinned = tree_of(*fs, "run/checkpoint_1");
            }
          })) {
        break;
      }
      if (pinned.empty()) continue;
      ++acknowledged;
      const auto restarted = fs->after_crash(Crash::kPower);
      EXPECT_EQ(restart(*restarted), (Steps{1, 2}));
      const auto found = tree_of(*restarted, "run/checkpoint_1");
      EXPECT_TRUE(std::ranges::includes(found, pinned)) << moment;
    }
    EXPECT_GT(acknowledged, 5);
  }

  // The other way round: the whole removal comes in the middle of the pinning.
  for (int moment = 0;; ++moment) {
    const auto fs = start_.after_crash(Crash::kProcess);
    std::string outcome;
    const Action attempt = [&](FaultyFileSystem& disk) {
      outcome = error_of<InputError>([&] { pinning(disk); });
    };
    if (!run_with_event(*fs, attempt, moment, false, [&](const Operation&) { removals[1](*fs); })) {
      break;
    }
    EXPECT_EQ(restart(*fs), outcome.starts_with("nothing") ? (Steps{1, 2}) : Steps{2}) << moment;
  }
}

TEST_F(Crashes, AJobReplacedAtAnyMomentChangesNothingAfterwards) {
  for (int moment = 0;; ++moment) {
    const auto fs = start_.after_crash(Crash::kProcess);
    std::optional<SampleJob> old(std::in_place, *fs);
    std::map<std::string, std::string> left_by_successor;
    const Action work = [&](FaultyFileSystem&) {
      error_of<Error>([&] {
        old->save(3);
        old->folder.apply_retention({.keep = 2, .keep_dataset = 1});
        old->folder.rewind(2, 1);
      });
    };
    if (!run_with_event(*fs, work, moment, true, [&](const Operation&) {
          EXPECT_TRUE(has(restart(*fs), 2));
          left_by_successor = tree_of(*fs, "run");
        })) {
      break;
    }
    old.reset();
    ASSERT_EQ(tree_of(*fs, "run"), left_by_successor) << moment;
  }
}

}  // namespace
}  // namespace troupe::checkpoint
