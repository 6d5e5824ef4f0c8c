// Saving a model's state on some ranks and restoring it on others.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <future>
#include <thread>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/catalog.h"
#include "checkpoint/state_graph.h"
#include "core/checksum.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/scratch_dir.h"

namespace troupe::checkpoint {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Operation = FaultyFileSystem::Operation;

constexpr auto kAmple = 60000ms;
constexpr const char* kFirst = "run/checkpoint_1";

/// Each of its embedding's three tensors is a little more than one chunk.
StateLayout large_layout() { return sample_layout(220001); }

class State : public testing::Test {
 protected:
  StateDiff restore(const StateLayout& layout) {
    const RankState state(layout, 0);
    StateDiff result = restore_state(fs_, state.restore_request(kFirst));
    EXPECT_TRUE(state.holds_step(1));
    return result;
  }

  /// Makes every write wait until `disk_resumes_`.
  void stall_disk() {
    fs_.before_each([resumed = disk_resumes_.get_future().share()](const Operation& operation) {
      if (operation.name == "write_at") resumed.wait();
    });
  }

  std::future<ShardReceipt> start_save(const RankState& state, CopyBuffer& buffer) {
    return std::async(std::launch::async, [&] {
      return write_shard(fs_, state.save_request("run", {job_.folder.job(), 1, 1}), buffer,
                         progress_);
    });
  }

  FaultyFileSystem fs_;
  SampleJob job_{fs_};
  SaveProgress progress_;
  std::promise<void> disk_resumes_;
};

TEST_F(State, IsTheSameOnAnyOtherNumberOfRanks) {
  for (const int writers : {1, 2, 3, 4, 13, 70}) {
    job_.folder.commit(job_.write_shards(writers, writers), sample_metadata(writers));
    for (int readers = 1; readers <= 5; ++readers) {
      for (int rank = 0; rank < readers; ++rank) {
        const RankState state(sample_layout(), 0, rank, readers);
        EXPECT_TRUE(
            restore_state(fs_, state.restore_request(checkpoint_folder("run", writers))).empty());
        EXPECT_TRUE(state.holds_step(writers)) << writers << " to " << readers;
      }
    }
  }
}

TEST_F(State, HasTiedWeightsAsOneNodeAndSlotsOnTheOptimizer) {
  job_.save(1);
  const BundleReader reader(fs_, bundle_prefix(kFirst));
  const ObjectGraph graph = read_graph(reader);
  EXPECT_THAT(graph.children(0),
              ElementsAre(Edge{"model", 1}, Edge{"optimizer", 2}, Edge{"step", 3}));
  EXPECT_THAT(graph.children(1),
              ElementsAre(Edge{"embedding", 4}, Edge{"head", 5}, Edge{"blocks", 6}));
  EXPECT_THAT(graph.children(4), ElementsAre(Edge{"weight", 8}));
  EXPECT_THAT(graph.children(5), ElementsAre(Edge{"weight", 8}));
  const std::vector<SlotEdge>& slots = graph.node(2).slots;
  ASSERT_EQ(slots.size(), 6);
  EXPECT_EQ(slots[0].variable, 8);
  EXPECT_EQ(graph.node(slots[5].node).attributes.at(0).key,
            "model/blocks/0/norm..1/gain/.OPTIMIZER_SLOT/optimizer/v/.ATTRIBUTES/VARIABLE_VALUE");
  EXPECT_EQ(graph.descendants().size() + 6, graph.nodes.size());
  EXPECT_EQ(reader.names().size(), 9 + 3);
  EXPECT_EQ(reader.read(kStepKey).view().number(0), 1);
  EXPECT_THROW(graph_of({{{"a", {1}}, {"a/b", {1}}}}), InputError);
  EXPECT_THROW(graph_of({{{"a", {1}, {"b"}}, {"b", {1}}}}), InputError);
}

TEST_F(State, ThatDoesNotFitIsRefusedWithTheWholeDifference) {
  job_.save(1);
  StateLayout layout = sample_layout(12);
  layout.variables[1].path = "blocks/1/qkv/weight";
  layout.slots = {"m", "momentum"};
  EXPECT_THAT(
      error_of<InputError>([&] { restore(layout); }),
      AllOf(HasSubstr("missing from the checkpoint: blocks/1/qkv/weight"),
            HasSubstr("missing from the checkpoint: the optimizer's momentum for blocks/0/norm.1"),
            HasSubstr("embedding/weight is float32 [11, 5] there and float32 [12, 5] here"),
            HasSubstr("only in the checkpoint: root.model.blocks.0.qkv.weight"),
            HasSubstr("only in the checkpoint: the optimizer's v")));
}

TEST_F(State, GivesItsWeightsAloneAndNamesWhatWasLeftOver) {
  job_.save(1);
  StateLayout layout = sample_layout();
  layout.slots.clear();
  EXPECT_TRUE(restore(layout).empty());
  layout.variables.pop_back();
  EXPECT_THAT(restore(layout).extra, ElementsAre("root.model.blocks.0.norm.1.gain"));
}

TEST_F(State, ReportsWeightsThatAreTiedOnOneSideOnly) {
  job_.save(1);
  StateLayout untied = sample_layout();
  untied.variables[0].aliases.clear();
  untied.variables.push_back({"head/weight", {11, 5}});
  EXPECT_THAT(error_of<InputError>([&] { restore(untied); }),
              AllOf(HasSubstr("checkpoint: head/weight"), HasSubstr("Inconsistent references")));

  StateLayout tied = sample_layout();
  tied.variables[1].aliases = {"embedding/weight"};
  tied.variables.erase(tied.variables.begin());
  EXPECT_THAT(restore(tied).warnings, ElementsAre(HasSubstr("the model ties it to model/blocks")));
}

TEST_F(State, NamesAnyFlippedByteAndAnyCutOrMissingFile) {
  job_.save(1);
  job_.folder.rewind(1, 5);
  for (const auto& item : tree_of(fs_, kFirst)) {
    const std::string& file = item.first;
    const std::string& contents = item.second;
    const auto expect_named = [&](const std::string& damaged) {
      fs_.remove(file);
      write_file(fs_, file, damaged);
      EXPECT_THAT(error_of<DamageError>([&] { check_resumable(fs_, 1); }), HasSubstr(file));
    };
    for (std::size_t at = contents.size(); at > 0; at -= std::min<std::size_t>(at, 7)) {
      std::string flipped = contents;
      flipped[at - 1] ^= 0x10;
      expect_named(flipped);
    }
    expect_named(contents.substr(0, contents.size() - 1));
    expect_named("");
    fs_.remove(file);
    if (!file.ends_with("rewind") && !file.ends_with("train_ds-00000-of-00001")) {
      EXPECT_THAT(error_of<DamageError>([&] { check_resumable(fs_, 1); }), HasSubstr(file));
    }
    write_file(fs_, file, contents);
  }
  check_resumable(fs_, 1);
}

TEST_F(State, TakesNeitherAReadErrorNorANewerFormatForDamage) {
  job_.save(1);
  for (const char* file : {"manifest", "ckpt.index", "ckpt.data-00001-of-00002"}) {
    fs_.before_each([file](const Operation& operation) {
      if (operation.path.filename() == file) FaultyFileSystem::fail(operation, EIO);
    });
    EXPECT_THROW(check_resumable(fs_, 1), IoError);
  }
  fs_.before_each({});
  const std::string newer = "format_version: 2\nnovelty: 1\n";
  replace_file(fs_, Path(kFirst) / "manifest",
               fmt::format("{}# crc32c {:08x}\n", newer, crc32c(newer)));
  EXPECT_THAT(error_of<InputError>([&] { check_resumable(fs_, 1); }), HasSubstr("version 2"));
}

TEST_F(State, IsReleasedOnceCopiedThoughTheDiskStalls) {
  RankState state(large_layout(), 1);
  CopyBuffer buffer(4 * CopyBuffer::kChunkBytes);
  stall_disk();
  auto receipt = start_save(state, buffer);
  EXPECT_TRUE(progress_.wait_for_release(kAmple));
  EXPECT_EQ(progress_.bytes_written(), 0);
  state.set_step(2);
  disk_resumes_.set_value();
  job_.folder.commit(std::vector{receipt.get()}, sample_metadata(1));
  restore(large_layout());
}

TEST_F(State, IsHeldWhileSomeOfItIsNeitherWrittenNorCopied) {
  RankState state(large_layout(), 1);
  CopyBuffer buffer(2 * CopyBuffer::kChunkBytes);
  stall_disk();
  auto receipt = start_save(state, buffer);
  EXPECT_FALSE(progress_.wait_for_release(100ms));
  disk_resumes_.set_value();
  EXPECT_TRUE(progress_.wait_for_release(kAmple));
  state.set_step(2);
  job_.folder.commit(std::vector{receipt.get()}, sample_metadata(1));
  restore(large_layout());
}

TEST_F(State, IsReleasedByCancellingThoughTheDiskStalls) {
  auto state = std::make_unique<RankState>(large_layout(), 1);
  CopyBuffer buffer(1);
  std::promise<void> writing;
  fs_.before_each([&](const Operation& operation) {
    if (operation.name != "write_at") return;
    writing.set_value();
    disk_resumes_.get_future().wait();
  });
  auto receipt = start_save(*state, buffer);
  writing.get_future().wait();
  progress_.cancel();
  EXPECT_TRUE(progress_.wait_for_release(0ms));
  state.reset();
  disk_resumes_.set_value();
  EXPECT_THROW(receipt.get(), SaveCancelled);
  fs_.before_each({});
}

TEST_F(State, IsReleasedAndLeavesNoFileWhenTheDiskIsFull) {
  const RankState state(large_layout(), 1);
  CopyBuffer buffer(1);
  fs_.before_each([](const Operation& operation) {
    if (operation.name == "write_at") FaultyFileSystem::fail(operation, ENOSPC);
  });
  EXPECT_THAT(error_of<IoError>([&] { start_save(state, buffer).get(); }), HasSubstr("No space"));
  EXPECT_TRUE(progress_.wait_for_release(0ms));
  for (const auto& [path, contents] : tree_of(fs_, "run")) EXPECT_EQ(contents, "/") << path;
}

/// The pieces' addresses are of no use to the host: its bytes lie `kShift` further on.
TEST(DeviceState, GoesThroughDownloadAndUploadOnARealDisk) {
  constexpr std::uintptr_t kShift = std::uintptr_t{1} << 60U;
  const auto shifted = [](const void* address, std::uintptr_t by) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + by);
  };
  const ScratchDir run;
  FileSystem& fs = local_file_system();
  RunFolder folder(fs, run.path());
  const RankState saved(large_layout(), 1);
  ShardRequest save = saved.save_request(run.path(), {folder.job(), 1, 1});
  for (Piece& piece : save.pieces) piece.values = shifted(piece.values, -kShift);
  save.download = [&](std::span<std::byte> to, const void* from) {
    std::memcpy(to.data(), shifted(from, kShift), to.size());
  };
  CopyBuffer buffer(1);
  SaveProgress progress;
  folder.commit(std::vector{write_shard(fs, save, buffer, progress)}, sample_metadata(1));

  for (const bool cached : {false, true}) {
    if (cached) read_file(fs, run / "checkpoint_1/ckpt.data-00000-of-00001");
    RankState state(large_layout(), 0, 1, 3);
    RestoreRequest request = state.restore_request(run / "checkpoint_1");
    restore_state(fs, request);
    EXPECT_TRUE(state.holds_step(1));

    state.set_step(0);
    for (Piece& piece : request.pieces) piece.values = shifted(piece.values, -kShift);
    request.upload = [&, caller = std::this_thread::get_id()](void* to, auto from) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      std::memcpy(shifted(to, kShift), from.data(), from.size());
    };
    restore_state(fs, request);
    EXPECT_TRUE(state.holds_step(1));
  }
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

TEST(ManySaves, LeaveMemoryDescriptorsAndTheFolderFlat) {
  const ScratchDir run;
  FileSystem& fs = local_file_system();
  SampleJob job(fs, {}, run.path());
  std::int64_t memory = 0;
  std::size_t descriptors = 0;
  for (int step = 1; step <= 220; ++step) {
    job.save(step);
    job.folder.apply_retention({.keep = 2});
    if (step != 20) continue;
    memory = resident_bytes();
    descriptors = fs.list("/proc/self/fd").size();
  }
  EXPECT_LT(resident_bytes() - memory, 1 << 20);
  EXPECT_LE(fs.list("/proc/self/fd").size(), descriptors + 1);  // The heartbeat may hold one.
  EXPECT_THAT(fs.list(run.path()), ElementsAre(".job-" + job.folder.job(), "checkpoint",
                                               "checkpoint_219", "checkpoint_220"));
  EXPECT_TRUE(tree_of(fs, run / (".job-" + job.folder.job())).empty());
}

}  // namespace
}  // namespace troupe::checkpoint
