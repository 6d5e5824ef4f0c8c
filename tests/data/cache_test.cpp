// What a launch reads again, and what it removes, of the data that earlier ones tokenized.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <tuple>

#include "core/error.h"
#include "data/dataset.h"
#include "tests/support/scratch_dir.h"

namespace troupe::data {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

/// The disk, as if its files had been written `age` earlier.
class AgedFiles : public FileSystem {
 public:
  std::chrono::nanoseconds age{};
  std::atomic<int> opened = 0;
  /// Files with this extension cannot be removed, as on NFS while they are open.
  std::string busy = "none";

  std::optional<FileStatus> status(const Path& path) override {
    auto status = disk_.status(path);
    if (status) status->changed_ns -= age.count();
    return status;
  }
  std::unique_ptr<ReadableFile> open(const Path& file, Access access) override {
    if (file.extension() == ".jsonl") ++opened;
    return disk_.open(file, access);
  }

  std::unique_ptr<MappedFile> map(const Path& file) override { return disk_.map(file); }
  std::unique_ptr<WritableFile> create(const Path& file, const CreateOptions& options) override {
    return disk_.create(file, options);
  }
  std::unique_ptr<WritableFile> open_to_append(const Path& file) override {
    return disk_.open_to_append(file);
  }
  std::vector<std::string> list(const Path& folder) override { return disk_.list(folder); }
  bool make_directory(const Path& folder) override { return disk_.make_directory(folder); }
  void rename(const Path& from, const Path& to) override { disk_.rename(from, to); }
  void link(const Path& from, const Path& to) override { disk_.link(from, to); }
  bool remove(const Path& path) override {
    if (path.extension() != busy) return disk_.remove(path);
    throw IoError("cannot remove", std::make_error_code(std::errc::device_or_resource_busy));
  }
  void sync_directory(const Path& /*folder*/) override {}

 private:
  FileSystem& disk_ = local_file_system();
};

std::string document(char letter) { return R"({"text": ")" + std::string(40, letter) + "\"}\n"; }
std::string example(char letter) {
  return R"({"prompt": "q", "completion": ")" + std::string(3, letter) + "\"}\n";
}

class Cache : public testing::TestWithParam<std::string (*)(char)> {
 protected:
  /// On data made of `letter`.
  Dataset launch(const std::string& run, char letter, const std::string& cache = "shared") {
    const Path file = dir_ / (std::string(1, letter) + ".jsonl");
    if (!exists(fs_, file)) dir_.write(file, GetParam()(letter));
    make_directories(fs_, dir_ / run);
    return {fs_, {.train = {file}, .seq_len = 8, .dir = dir_ / cache, .run = dir_ / run}};
  }

  std::vector<std::string> entries(const std::string& cache = "shared") {
    std::vector<std::string> names = fs_.list(dir_ / cache);
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    return names;
  }

  AgedFiles fs_;
  ScratchDir dir_;
};

TEST_P(Cache, SettledFilesAreNotReadAgainUntilTheyChange) {
  const auto opened_by_launch = [&] {
    fs_.opened = 0;
    launch("run", 'a');
    return fs_.opened.load();
  };
  const Fingerprint first = launch("run", 'a').fingerprint();
  const int while_fresh = opened_by_launch();
  fs_.age = std::chrono::minutes(1);
  EXPECT_EQ(opened_by_launch(), while_fresh);
  EXPECT_EQ(opened_by_launch(), while_fresh - 1);
  EXPECT_EQ(launch("run", 'a').fingerprint(), first);

  // In place, with the same size and the old time of modification, as `cp -p` would.
  const Path file = dir_ / "a.jsonl";
  const auto modified = last_write_time(file);
  const std::int64_t changed = fs_.status(file).value().changed_ns;
  while (fs_.status(file).value().changed_ns == changed) dir_.write(file, GetParam()('b'));
  last_write_time(file, modified);
  EXPECT_EQ(launch("run", 'a').fingerprint(), launch("other", 'b').fingerprint());
}

TEST_P(Cache, ARunsOwnFolderKeepsOnlyWhatItUses) {
  launch("run", 'a', "run/data");
  const std::vector<std::string> old = entries("run/data");
  remove_tree(fs_, dir_ / "run/data/.used-by");  // As earlier versions leave it.
  dir_.write("run/data/tokens-of-mine", "no cache");
  const Dataset dataset = launch("run", 'b', "run/data");
  EXPECT_THAT(entries("run/data"), SizeIs(3));
  EXPECT_EQ(dataset.prune_cache(fs_), old);
  EXPECT_THAT(entries("run/data"), SizeIs(2));
  EXPECT_THAT(launch("run", 'b', "run/data").prune_cache(fs_), IsEmpty());
}

TEST_P(Cache, ASharedEntryStaysWhileAnyRunNeedsIt) {
  launch("first", 'a');
  launch("second", 'a');
  const std::vector<std::string> old = entries();
  EXPECT_THAT(launch("first", 'b').prune_cache(fs_), IsEmpty());
  fs_.age = std::chrono::days(8);
  EXPECT_THAT(launch("first", 'b').prune_cache(fs_), IsEmpty());
  EXPECT_EQ(launch("second", 'b').prune_cache(fs_), old);
}

TEST_P(Cache, WhatARemovedRunOrAKilledLaunchLeftGoesAfterAWeek) {
  launch("unknown", 'c');
  remove_tree(fs_, dir_ / "shared/.used-by");
  launch("gone", 'a');
  remove_tree(fs_, dir_ / "gone");
  dir_.write("shared/.examples-0.partial-1", "");
  fs_.age = std::chrono::days(6);
  EXPECT_THAT(launch("run", 'b').prune_cache(fs_), IsEmpty());
  fs_.age = std::chrono::days(8);
  EXPECT_THAT(launch("run", 'b').prune_cache(fs_),
              ElementsAre(".examples-0.partial-1",
                          StartsWith(GetParam() == document ? "tokens-" : "examples-")));
  EXPECT_THAT(entries(), SizeIs(2));
}

TEST_P(Cache, ANewRunAtAnOldPathLeavesTheOldOnesSharedEntry) {
  launch("out", 'a');
  fs_.rename(dir_ / "out", dir_ / "first");
  EXPECT_THAT(launch("out", 'b').prune_cache(fs_), IsEmpty());
  EXPECT_THAT(entries(), SizeIs(2));
}

TEST_P(Cache, ARemovalThatIsCutShortIsInNoLaunchsWay) {
  const Fingerprint first = launch("run", 'a', "run/data").fingerprint();
  const Dataset second = launch("run", 'b', "run/data");
  fs_.busy = ".bin";
  std::ignore = second.prune_cache(fs_);
  fs_.busy = "none";
  EXPECT_THAT(entries("run/data"), SizeIs(1));
  EXPECT_EQ(launch("run", 'a', "run/data").fingerprint(), first);
}

TEST_P(Cache, WhatIsWrittenDuringTokenizingIsNotKeptAsTheOldContents) {
  const Fingerprint unchanged = launch("other", 'a', "elsewhere").fingerprint();
  DatasetOptions options{.train = {dir_ / "a.jsonl"}, .seq_len = 8, .dir = dir_ / "shared"};
  options.crew.log = [&](const std::string& /*line*/) { dir_.write("a.jsonl", GetParam()('b')); };
  EXPECT_THAT([&] { return Dataset(fs_, options).vocab(); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("the files changed")));
  dir_.write("a.jsonl", GetParam()('a'));
  EXPECT_EQ(launch("run", 'a').fingerprint(), unchanged);
}

INSTANTIATE_TEST_SUITE_P(Of, Cache, testing::Values(document, example));

}  // namespace
}  // namespace troupe::data
