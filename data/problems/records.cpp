#include "data/problems/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_set>

#include "core/records.h"
#include "data/example_readers.h"
#include "data/example_records.h"
#include "data/permutation.h"
#include "data/staged_file.h"

namespace troupe::data {
namespace {

constexpr std::array<std::string_view, 3> kSplitNames = {"train", "dev", "test"};

Path meaning_file(const Path& folder, const std::string& problem) {
  return folder / (problem + ".ids.txt");
}

void check_meaning(FileSystem& fs, const Path& file, const FeatureEncoders& encoders) {
  if (!exists(fs, file)) return;
  if (const std::string stored = read_file(fs, file); stored != encoders.targets->meaning()) {
    throw InputError(fmt::format(
        "the records in {:?} were made with another data.tokenizer: their ids are {:?}, not {:?}",
        parent_of(file).native(), stored.substr(0, 200), encoders.targets->meaning()));
  }
}

std::string shard_name(const std::string& prefix, std::size_t shard, std::size_t shards) {
  return fmt::format("{}{:05}-of-{:05}", prefix, shard, shards);
}

std::uint64_t hash_of(const TokenIds& ids) {
  RandomKey key;
  for (const std::int32_t id : ids) key = key.fork(id);
  return key.state;
}

void append_shuffled(std::string_view records, RandomKey key, StagedFile& to) {
  std::vector<std::string_view> framed;
  for (std::string_view rest = records; take_record(rest); records = rest) {
    framed.push_back(records.substr(0, records.size() - rest.size()));
  }
  if (!records.empty()) {
    throw Error(fmt::format("{:?} did not read back as it was written", to.target().native()));
  }
  for (std::int64_t i = 0; i < std::ssize(framed); ++i) {
    to.append(framed[permuted(i, std::ssize(framed), key)]);
  }
}

}  // namespace

ProblemRecords::ProblemRecords(FileSystem& fs, std::string problem, Path dir, Path into)
    : fs_(fs),
      name_(std::move(problem)),
      problem_(problems().find(name_)),
      dir_(std::move(dir)),
      into_(into.empty() ? dir_ : std::move(into)) {}

std::vector<Path> ProblemRecords::find(RecordSplit split) const {
  for (const Path& folder : {dir_, into_}) {
    std::vector<Path> files = present(folder, split);
    bool is_whole = !files.empty();
    for (std::size_t i = 0; i < files.size(); ++i) {
      is_whole = is_whole && files[i].filename().native().starts_with(
                                 shard_name(prefix(split), i, files.size()));
    }
    if (is_whole) return files;
  }
  return {};
}

std::vector<Path> ProblemRecords::find_or_draw(RecordSplit split) const {
  if (find(split).empty() && plan(split).draw) write(split, drawer(split));
  return find(split);
}

void ProblemRecords::convert(RecordSplit split, const std::vector<Path>& files,
                             const FeatureEncoders& encoders, int threads) const {
  check_meaning(fs_, meaning_file(dir_, name_), encoders);
  write(split, [&](const auto& add) {
    for (const Path& file : files) {
      read_pairs(fs_, file, encoders, threads, [&](const Pair& pair, std::int64_t) { add(pair); });
    }
  });
  replace_file(fs_, meaning_file(into_, name_), encoders.targets->meaning());
}

const ProblemSplit& ProblemRecords::plan(RecordSplit split) const {
  return *std::array{&problem_.train, &problem_.dev, &problem_.test}.at(
      static_cast<std::size_t>(split));
}

std::string ProblemRecords::prefix(RecordSplit split) const {
  return fmt::format("{}-{}-", name_, kSplitNames.at(static_cast<std::size_t>(split)));
}

std::vector<Path> ProblemRecords::present(const Path& folder, RecordSplit split) const {
  std::vector<Path> files;
  if (!is_directory(fs_, folder)) return files;
  for (const std::string& name : fs_.list(folder)) {
    if (name.starts_with(prefix(split)) && has_shard_name(name)) files.push_back(folder / name);
  }
  return files;
}

ProblemRecords::Producer ProblemRecords::drawer(RecordSplit split) const {
  const bool only_unseen = split == RecordSplit::kTest;
  const auto training = only_unseen ? find_or_draw(RecordSplit::kTrain) : std::vector<Path>();
  return [this, split, only_unseen, training](const auto& add) {
    constexpr std::int64_t kMostDrawsPerExample = 100;
    std::unordered_set<std::uint64_t> seen;
    for (const Path& file : training) {
      read_records(fs_, file,
                   [&](const Pair& pair, std::int64_t) { seen.insert(hash_of(pair.inputs)); });
    }
    const RandomKey key = RandomKey{}.named(prefix(split));
    const ProblemSplit& wanted = plan(split);
    for (std::int64_t draw = 0, made = 0;
         made < wanted.examples && draw < wanted.examples * kMostDrawsPerExample; ++draw) {
      const Pair pair = wanted.draw(key.fork(draw));
      if (only_unseen && !seen.insert(hash_of(pair.inputs)).second) continue;
      add(pair);
      ++made;
    }
  };
}

void ProblemRecords::write(RecordSplit split, const Producer& produce) const {
  const TentativeFolder folder(fs_, into_);
  const std::size_t most_shards = std::max(1, plan(split).shards);
  std::deque<StagedFile> unshuffled;
  std::size_t count = 0;
  produce([&](const Pair& pair) {
    if (count < most_shards) unshuffled.emplace_back(fs_, into_ / (prefix(split) + "unshuffled"));
    unshuffled[count++ % most_shards].append(to_record(pair));
  });
  if (count == 0) throw InputError(fmt::format("there are no examples for {}*", prefix(split)));

  std::deque<StagedFile> shards;
  for (std::size_t i = 0; i < unshuffled.size(); ++i) {
    shards.emplace_back(fs_, into_ / shard_name(prefix(split), i, unshuffled.size()));
    append_shuffled(unshuffled[i].contents(), RandomKey{}.named("shard").fork(i), shards.back());
  }
  // Those of a writer that was killed between two files are the same, and are no obstacle.
  for (const Path& file : present(dir_, split)) {
    const auto same = std::ranges::find(shards, into_ / file.filename(), &StagedFile::target);
    if (same == shards.end() || same->contents() != read_file(fs_, file)) {
      throw InputError(fmt::format(
          "{:?} belongs to another set of records, or to one that lacks a shard; complete or "
          "remove {}*, or choose another folder",
          file.native(), prefix(split)));
    }
  }
  for (StagedFile& shard : shards) shard.commit();
}

void check_record_meaning(FileSystem& fs, const Path& file, const FeatureEncoders& encoders) {
  if (!has_shard_name(file)) return;
  const std::string name = file.filename();
  for (const std::string_view split : kSplitNames) {
    const std::size_t end = name.rfind(fmt::format("-{}-", split));
    if (end == std::string::npos) continue;
    check_meaning(fs, meaning_file(parent_of(file), name.substr(0, end)), encoders);
  }
}

}  // namespace troupe::data
