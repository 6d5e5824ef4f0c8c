// The lock, commits, retention, pins and rewinding.
#include "checkpoint/run_folder.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <latch>
#include <set>
#include <thread>

#include "checkpoint/catalog.h"
#include "checkpoint/pins.h"
#include "checkpoint/removal.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/scratch_dir.h"

namespace troupe::checkpoint {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Operation = FaultyFileSystem::Operation;
using Outcome = Removal::Outcome;

constexpr auto kAmple = 60000ms;

/// A folder as T5X leaves it.
class Pins : public testing::Test {
 protected:
  Pins() {
    scratch_.write("ckpt/checkpoint", "");
    scratch_.write("ckpt/train_ds-00000-of-00001", "");
  }
  void touch_pin() { scratch_.write("ckpt/PINNED", ""); }

  FileSystem& fs_ = local_file_system();
  ScratchDir scratch_;
  Path folder_ = scratch_ / "ckpt";
};

TEST_F(Pins, AreAFileCalledPinned) { EXPECT_EQ(pin_file("/path/to/dir"), "/path/to/dir/PINNED"); }

TEST_F(Pins, AreAbsentAtFirst) { EXPECT_FALSE(is_pinned(fs_, folder_)); }

TEST_F(Pins, CanBeMadeWithTouch) {
  touch_pin();
  EXPECT_TRUE(is_pinned(fs_, folder_));
}

TEST_F(Pins, AreAbsentFromAMissingFolder) {
  EXPECT_FALSE(is_pinned(fs_, folder_ / "missing"));
  EXPECT_THROW(pin(fs_, folder_ / "missing"), InputError);
}

TEST_F(Pins, HoldAOneByDefault) {
  pin(fs_, folder_);
  EXPECT_EQ(read_file(fs_, folder_ / "PINNED"), "1");
}

TEST_F(Pins, HoldTheirText) {
  pin(fs_, folder_, "for the paper");
  EXPECT_EQ(read_file(fs_, folder_ / "PINNED"), "for the paper");
}

TEST_F(Pins, CanBeRemoved) {
  touch_pin();
  EXPECT_TRUE(unpin(fs_, folder_));
  EXPECT_FALSE(exists(fs_, folder_ / "PINNED"));
}

TEST_F(Pins, NeedNotExistToBeRemoved) {
  EXPECT_FALSE(unpin(fs_, folder_));
  EXPECT_FALSE(unpin(fs_, folder_ / "missing"));
}

TEST_F(Pins, WithoutOneTheFolderIsRemoved) {
  EXPECT_EQ(remove_checkpoint(fs_, folder_ / "").outcome, Outcome::kRemoved);
  EXPECT_TRUE(fs_.list(scratch_.path()).empty());
  EXPECT_EQ(remove_checkpoint(fs_, folder_).outcome, Outcome::kMissing);
}

TEST_F(Pins, SpareTheFolder) {
  touch_pin();
  EXPECT_THAT(remove_checkpoint(fs_, folder_).explanation, HasSubstr("it is pinned"));
  EXPECT_EQ(fs_.list(folder_).size(), 3);
}

TEST_F(Pins, WithoutOneTheDataStateIsRemoved) {
  EXPECT_EQ(remove_data_state(fs_, folder_).outcome, Outcome::kRemoved);
  EXPECT_THAT(fs_.list(folder_), ElementsAre("checkpoint"));
}

TEST_F(Pins, SpareTheDataState) {
  touch_pin();
  EXPECT_THAT(remove_data_state(fs_, folder_).explanation, HasSubstr("it is pinned"));
  EXPECT_EQ(fs_.list(folder_).size(), 3);
}

TEST_F(Pins, AreNotNeededToSpareOtherFilesOrLinks) {
  std::filesystem::create_directory_symlink(folder_, scratch_ / "link");
  EXPECT_EQ(remove_checkpoint(fs_, scratch_ / "link/").outcome, Outcome::kForeign);
  scratch_.write("ckpt/thesis.tex", "");
  EXPECT_THAT(remove_checkpoint(fs_, folder_).explanation, HasSubstr("thesis.tex"));
  EXPECT_EQ(fs_.list(folder_).size(), 3);
}

TEST(Retention, KeepsWhatAnyRuleKeeps) {
  const std::vector<SavedStep> saved{{10, Score{2.0}},
                                     {20, Score{1.0}},
                                     {30, Score{NAN}},
                                     {40, Score{-INFINITY}},
                                     {50, Score{1.0}},
                                     {60, Score{0.5}, true},
                                     {70},
                                     {80, Score{3.0}}};
  const auto removed = [&](const RetentionPolicy& policy) {
    return plan_retention(saved, policy).remove;
  };
  EXPECT_EQ(removed({}), Steps{});
  EXPECT_EQ(removed({.keep = 1}), (Steps{10, 20, 30, 40, 50, 70}));
  EXPECT_EQ(removed({.keep = 3}), (Steps{10, 20, 30, 40}));
  EXPECT_EQ(removed({.keep = 1, .keep_best = 1}), (Steps{10, 20, 30, 40, 70}));
  EXPECT_EQ(removed({.keep = 1, .keep_best = 9}), (Steps{30, 40, 70}));
  EXPECT_EQ(removed({.keep = 2, .keep_every = 20}), (Steps{10, 30, 50}));
  EXPECT_EQ(plan_retention(saved, {.keep = 4, .keep_dataset = 2}).remove_data_state,
            (Steps{40, 50}));
  EXPECT_EQ(best_first(saved), (Steps{60, 50, 20, 10, 80}));
}

TEST(Retention, FollowsTheMetricAndKeepsTheBestOfThoseThatRecordedOnlyALoss) {
  const auto scored = [](std::int64_t step, double loss, double accuracy) {
    return SavedStep{.step = step,
                     .score = Score{.loss = loss, .accuracy = accuracy},
                     .metric = Metric::kAccuracy};
  };
  const std::vector<SavedStep> saved{scored(1, 0.5, NAN), scored(2, 0.6, NAN), scored(3, 2.0, 0.9),
                                     scored(4, 3.0, 0.9), scored(5, 1.0, 0.8), scored(6, 1.5, 0.1)};
  EXPECT_EQ(best_first(saved), (Steps{3, 4, 5, 6}));
  EXPECT_EQ(plan_retention(saved, {.keep = 1, .keep_best = 1, .metric = Metric::kAccuracy}).remove,
            (Steps{2, 4, 5}));
}

class Runs : public testing::Test {
 protected:
  void save_up_to(int last) {
    for (int step = 1; step <= last; ++step) job_->save(step);
  }
  Steps steps() { return list_steps(fs_, "run"); }

  FaultyFileSystem fs_;
  std::optional<SampleJob> job_{std::in_place, fs_};
};

TEST_F(Runs, CommitAFolderThatIsUsableAlone) {
  job_->save(7, 1.25);
  job_.reset();
  EXPECT_THAT(fs_.list("run"), ElementsAre("checkpoint", "checkpoint_7"));
  EXPECT_THAT(fs_.list("run/checkpoint_7"),
              ElementsAre("ckpt.data-00000-of-00002", "ckpt.data-00001-of-00002", "ckpt.index",
                          "config.toml", "manifest", "tokenizer.json", "train_ds-00000-of-00001"));
  EXPECT_EQ(read_file(fs_, "run/checkpoint"),
            "model_checkpoint_path: \"checkpoint_7/ckpt\"\n"
            "all_model_checkpoint_paths: \"checkpoint_7/ckpt\"\n");
  const Metadata metadata = read_metadata(fs_, "run/checkpoint_7");
  EXPECT_EQ(metadata.update_count, 6);
  EXPECT_EQ(metadata.score, Score{.loss = 1.25});
  EXPECT_EQ(metadata.settings, sample_metadata(7).settings);
  EXPECT_EQ(metadata.attachments, sample_metadata(7).attachments);
}

TEST_F(Runs, CanKeepTheWorkersDirectories) {
  job_->folder.commit(job_->write_shards(1), sample_metadata(1), false);
  EXPECT_TRUE(is_directory(fs_, "run/checkpoint_1/worker_1"));
  job_->save(2);
  EXPECT_EQ(job_->folder.apply_retention({.keep = 1}).remove, Steps{1});
}

TEST_F(Runs, CommitOnlyAllTheShardsOfOneAttempt) {
  auto receipts = job_->write_shards(1, 3);
  const auto commit = [&] { job_->folder.commit(receipts, sample_metadata(1)); };
  receipts[2] = job_->write_shards(1, 3)[2];
  EXPECT_THAT(error_of<Error>(commit), HasSubstr("not one attempt's"));
  receipts.pop_back();
  EXPECT_THAT(error_of<Error>(commit), HasSubstr("leave a gap"));
  EXPECT_EQ(steps(), Steps{});
  job_->folder.discard({job_->folder.job(), 1, 2});
  EXPECT_EQ(tree_of(fs_, "run").size(), 1);
}

TEST_F(Runs, KeepAStepsFirstCheckpointAndMoveAStrangerAside) {
  job_->save(1);
  pin(fs_, "run/checkpoint_1");
  job_->save(1);
  EXPECT_TRUE(is_pinned(fs_, "run/checkpoint_1"));

  make_directories(fs_, "run/checkpoint_2/photos");
  EXPECT_EQ(steps(), Steps{1});
  job_->save(2);
  check_resumable(fs_, 2);
  EXPECT_TRUE(exists(fs_, "run/set-aside/checkpoint_2/photos"));
}

TEST_F(Runs, BearWithRenamesThatFailOrOnlySeemTo) {
  job_.emplace(fs_, kAmple);
  std::set<Path> seen;
  for (const bool renames_anyway : {false, true}) {
    fs_.before_each([&](const Operation& operation) {
      if (operation.name != "rename" || operation.path.filename().string().starts_with("beat-") ||
          !seen.insert(operation.path).second) {
        return;
      }
      if (renames_anyway) fs_.rename(operation.path, operation.target);
      FaultyFileSystem::fail(operation, ESTALE);
    });
    job_->save(renames_anyway ? 2 : 1);
    job_->folder.apply_retention({.keep = 1});
    fs_.before_each({});
  }
  EXPECT_EQ(steps(), Steps{2});
  EXPECT_GE(seen.size(), 14);
  EXPECT_TRUE(job_->notices.empty());
  check_resumable(fs_, 2);
}

TEST_F(Runs, WaitForALateShardWithinABound) {
  for (const auto patience : {20ms, kAmple}) {
    job_.emplace(fs_, patience);
    const auto receipts = job_->write_shards(1);
    const Path shard = "run/.job-" + job_->folder.job() + "/save-1/worker_1";
    fs_.rename(shard, "in_transit");
    int looks = 0;
    fs_.before_each([&](const Operation& operation) {
      if (patience == kAmple && operation.path.parent_path() == shard && ++looks == 4) {
        fs_.rename("in_transit", shard);
      }
    });
    EXPECT_THAT(error_of<IoError>([&] { job_->folder.commit(receipts, sample_metadata(1)); }),
                HasSubstr(patience == kAmple ? "nothing" : "worker_1/ckpt.index did not show up"));
    fs_.before_each({});
    remove_tree(fs_, "in_transit");
  }
  check_resumable(fs_, 1);
}

TEST_F(Runs, DeleteNothingThatIsPinnedDamagedOrNotTheirs) {
  save_up_to(6);
  pin(fs_, "run/checkpoint_1");
  write_file(fs_, "run/checkpoint_2/notes.txt", "mine");
  replace_file(fs_, "run/checkpoint_6/manifest", "scribble");
  for (const char* name : {"checkpoint_0", "checkpoint_03", "checkpoint_3.bak", ".job-notes"}) {
    make_directories(fs_, Path("run") / name / "mine");
  }
  job_.emplace(fs_);
  EXPECT_EQ(job_->folder.apply_retention({.keep = 1}).remove, (Steps{3, 4}));
  job_->folder.apply_retention({.keep = 1});
  EXPECT_THAT(job_->notices, ElementsAre(HasSubstr("kept run/checkpoint_2: it holds 'notes.txt'")));
  job_.reset();
  EXPECT_THAT(fs_.list("run"), ElementsAre(".job-notes", "checkpoint", "checkpoint_0",
                                           "checkpoint_03", "checkpoint_1", "checkpoint_2",
                                           "checkpoint_3.bak", "checkpoint_5", "checkpoint_6"));
}

TEST_F(Runs, ResumeWithoutTheirDataStateFile) {
  save_up_to(3);
  EXPECT_EQ(job_->folder.apply_retention({.keep_dataset = 1}).remove_data_state, (Steps{1, 2}));
  EXPECT_EQ(remove_data_state(fs_, "run/checkpoint_3").outcome, Outcome::kRemoved);
  for (const SavedStep& saved : list_saved(fs_, "run")) {
    EXPECT_FALSE(saved.has_data_state);
    check_resumable(fs_, saved.step);
  }
}

TEST_F(Runs, SetAsideUnderANameThatIsFree) {
  job_->save(1);
  for (const char* name : {"run/set-aside/checkpoint_2", "run/set-aside/checkpoint_2.2"}) {
    job_->save(2);
    EXPECT_EQ(job_->folder.set_aside(2, "a reason"), name);
  }
  EXPECT_THAT(job_->notices, Contains(HasSubstr("set-aside/checkpoint_2: a reason")));
  EXPECT_THAT(read_state_file(fs_, "run"), ElementsAre("run/checkpoint_1/ckpt"));
}

TEST_F(Runs, RewindOnceHoweverOftenTheyRestart) {
  save_up_to(4);
  EXPECT_THAT(error_of<InputError>([&] { job_->folder.rewind(9, 0); }), HasSubstr("1, 2, 3, 4"));
  EXPECT_THROW(job_->folder.rewind(2, -1), InputError);
  job_->folder.rewind(2, 5);
  job_.emplace(fs_);
  EXPECT_EQ(steps(), (Steps{1, 2}));
  EXPECT_EQ(batches_to_skip(fs_, "run/checkpoint_2"), 5);
  check_resumable(fs_, 4, "run/set-aside");

  job_->save(3);
  job_.emplace(fs_);
  EXPECT_EQ(steps(), (Steps{1, 2, 3}));
  EXPECT_EQ(batches_to_skip(fs_, "run/checkpoint_3"), 0);

  replace_file(fs_, "run/checkpoint_1/ckpt.data-00001-of-00002", "");
  EXPECT_THROW(job_->folder.rewind(1, 0), DamageError);
  job_->folder.rewind(2, 3);
  EXPECT_EQ(batches_to_skip(fs_, "run/checkpoint_2"), 3);
}

TEST_F(Runs, StandForTheirNewestBestOrNthCheckpoint) {
  const auto error = [&](const char* name) {
    return error_of<InputError>([&] { locate(fs_, name); });
  };
  EXPECT_THAT(error("run"), HasSubstr("holds no checkpoint"));
  job_->save(2, NAN);
  EXPECT_THAT(error("run@best"), HasSubstr("has an evaluation loss"));
  job_->save(9, 1.0);
  job_->save(10, 2.0);
  EXPECT_EQ(locate(fs_, "run").prefix, "run/checkpoint_10/ckpt");
  for (const char* name : {"run@best", "run/@9", "run/checkpoint_9/", "run/checkpoint_9/ckpt",
                           "run/checkpoint_9/ckpt.index"}) {
    EXPECT_EQ(locate(fs_, name).prefix, "run/checkpoint_9/ckpt") << name;
    EXPECT_TRUE(locate(fs_, name).has_metadata) << name;
  }
  EXPECT_THAT(error("run@3"), HasSubstr("the steps 2, 9, 10"));
  EXPECT_THAT(error("elsewhere"), HasSubstr("there is no run"));
}

TEST_F(Runs, AreSafeFromAJobThatWakesAfterBeingReplaced) {
  save_up_to(3);
  const auto receipts = job_->write_shards(4);
  SampleJob successor(fs_);
  successor.save(4);
  const auto before = tree_of(fs_, "run");
  RunFolder& old = job_->folder;
  EXPECT_THROW(old.commit(receipts, sample_metadata(4)), ReplacedError);
  EXPECT_THROW(job_->save(5), IoError);
  EXPECT_THROW(old.apply_retention({.keep = 1}), ReplacedError);
  EXPECT_THROW(old.set_aside(4, ""), ReplacedError);
  EXPECT_THROW(old.rewind(1, 0), ReplacedError);
  EXPECT_THROW(old.publish("config.toml", ""), ReplacedError);
  while (!old.replaced()) std::this_thread::sleep_for(10ms);
  job_.reset();
  EXPECT_EQ(tree_of(fs_, "run"), before);
  EXPECT_FALSE(successor.folder.replaced());
}

TEST(Lock, RefusesASecondJobWhileTheFirstLives) {
  const ScratchDir run;
  std::optional<RunFolder> first(std::in_place, local_file_system(), run.path());
  EXPECT_THAT(error_of<InputError>([&] { RunFolder(local_file_system(), run.path()); }),
              HasSubstr("in use by a running job (process " + std::to_string(::getpid())));
  first->publish("file", "still the owner");
  first.reset();
  const RunFolder second(local_file_system(), run.path());
}

TEST(Lock, JudgesAJobOnAnotherHostByItsHeartbeat) {
  FaultyFileSystem fs;
  const Path other = "run/.job-1-1-1-1-node-7";
  make_directories(fs, other / "save-1");
  write_file(fs, other / "beat-0", "");
  int looks = 0;
  fs.before_each([&](const Operation& operation) {
    if (operation.path == other && ++looks == 3) fs.rename(other / "beat-0", other / "beat-1");
  });
  EXPECT_THAT(error_of<InputError>([&] { RunFolder(fs, "run"); }), HasSubstr("1 on node-7"));
  fs.before_each({});
  EXPECT_TRUE(exists(fs, other / "save-1"));

  const auto start = std::chrono::steady_clock::now();
  const RunFolder successor(fs, "run", {.lease = 200ms});
  EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
  EXPECT_EQ(tree_of(fs, "run").size(), 1);
}

TEST(Lock, IsFreeAtOnceAfterAKillOnThisHost) {
  const ScratchDir run;
  const pid_t child = ::fork();
  if (child == 0) {
    SampleJob job(local_file_system(), {}, run.path());
    job.write_shards(1);
    ::raise(SIGKILL);
  }
  siginfo_t ending{};
  ASSERT_EQ(::waitid(P_PID, child, &ending, WEXITED | WNOWAIT), 0);  // It stays a zombie.
  ASSERT_GT(tree_of(local_file_system(), run.path()).size(), 4);
  const RunFolder successor(local_file_system(), run.path(), {.lease = std::chrono::hours(1)});
  EXPECT_EQ(tree_of(local_file_system(), run.path()).size(), 1);
  ::waitpid(child, nullptr, 0);
}

TEST(Lock, GoesToOneOfSeveralThatStartTogether) {
  constexpr int kJobs = 4;
  FaultyFileSystem fs;
  make_directories(fs, "run");
  // Each has seen the folder free before any announces itself.
  std::latch all_looked(kJobs);
  fs.before_each([&](const Operation& operation) {
    if (operation.name == "make_directory" && !all_looked.try_wait()) all_looked.arrive_and_wait();
  });
  std::atomic<int> owners = 0;
  std::latch all_decided(kJobs);
  std::vector<std::jthread> jobs(kJobs);
  for (std::jthread& job : jobs) {
    job = std::jthread([&] {
      std::optional<RunFolder> folder;
      error_of<InputError>([&] { folder.emplace(fs, "run"); });
      owners += folder ? 1 : 0;
      all_decided.arrive_and_wait();
    });
  }
  jobs.clear();
  EXPECT_EQ(owners, 1);
}

}  // namespace
}  // namespace troupe::checkpoint
