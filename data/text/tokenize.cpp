#include "data/text/tokenize.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "data/text/content_digest.h"
#include "data/text/digest.h"
#include "data/text/documents.h"
#include "data/text/fragment_pipeline.h"
#include "data/token_file.h"

namespace troupe::data {
namespace {

using Clock = std::chrono::steady_clock;

/// Raise it whenever the same input would give other shards, so that caches are made anew.
constexpr int kLayoutVersion = 1;
constexpr std::int64_t kUsualPackingRatio = 3;
constexpr std::chrono::seconds kLogInterval{5};

/// Small files that make one part together, or one large file with a part for each `shard_bytes`
/// of its unpacked length, which only reading it reveals.
struct Group {
  std::span<const SourceFile> files;
  std::int64_t weight = 0;
};

/// Every `stride`th part of a group, from `first` on.
struct Lane {
  std::size_t group;
  std::int64_t first;
  std::int64_t stride;
};

std::int64_t weight_of(const SourceFile& file) {
  return file.size * (file.packed ? kUsualPackingRatio : 1);
}

std::vector<SourceFile> describe_sources(FileSystem& fs, const std::vector<Path>& files) {
  std::vector<SourceFile> sources;
  sources.reserve(files.size());
  for (const Path& file : files) sources.push_back(describe_source(fs, file));
  return sources;
}

template <class Word>
void store(const TokenIds& ids, std::string& to) {
  const std::vector<Word> words(ids.begin(), ids.end());
  to.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word));
}

class ShardJob {
 public:
  ShardJob(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer,
           const TokenizeOptions& options, const Crew& crew)
      : fs_(fs), files_(files), tokenizer_(tokenizer), options_(options), crew_(crew) {}

  FinishedShards run(const std::function<Path(const std::string&)>& folder_for) {
    on_all_ranks(crew_, [&] { return plan(); });
    const ContentDigest contents(fs_, files_, crew_, options_.cache);
    key_ = key_for(contents.hex());
    folder_ = folder_for(key_);
    work_ = work_folder(folder_, key_);
    if (!on_first_rank([&] { return prepare(); }).empty()) {
      std::int64_t parts = 0;
      const auto work = [&] { return unless_overtaken([&] { return make_my_parts(); }); };
      for (const std::string& count : on_all_ranks(crew_, work)) parts += std::stoll(count);
      const bool changed = !contents.still_holds();
      on_first_rank([&] { return unless_overtaken([&] { return publish(parts, changed); }); });
    }
    FinishedShards shards;
    on_all_ranks(crew_, [&] {
      if (crew_.rank == 0) remove_work(fs_, folder_);
      shards = require_finished(fs_, folder_);
      check_key(shards);
      return "";
    });
    contents.remember();
    return shards;
  }

 private:
  std::string on_first_rank(const std::function<std::string()>& work) {
    return on_all_ranks(crew_, [&] { return crew_.rank == 0 ? work() : ""; }).front();
  }

  /// A job that finishes first removes the work folder from under this one.
  std::string unless_overtaken(const std::function<std::string()>& work) {
    try {
      return work();
    } catch (const Error&) {
      if (!is_finished()) throw;
      return "0";
    }
  }

  void log(const std::string& line) {
    if (crew_.rank == 0 && crew_.log) crew_.log(line);
    last_log_ = Clock::now();
  }

  std::string plan() {
    if (!tokenizer_.is_bytes() && !tokenizer_.end_of_text()) {
      log(fmt::format("{:?} has no end-of-text token, so nothing marks where a document ends",
                      tokenizer_.name()));
    }
    sources_ = describe_sources(fs_, files_);
    std::int64_t total = 0;
    for (const SourceFile& file : sources_) total += weight_of(file);
    shard_bytes_ = options_.shard_bytes > 0
                       ? options_.shard_bytes
                       : std::clamp<std::int64_t>(total / 1000, 16 << 20, 1 << 30);
    for (const SourceFile& file : sources_) {
      if (groups_.empty() || groups_.back().weight + weight_of(file) > shard_bytes_) {
        groups_.push_back({{&file, 0}});
      }
      Group& group = groups_.back();
      group = {{group.files.data(), group.files.size() + 1}, group.weight + weight_of(file)};
    }
    return {};
  }

  [[nodiscard]] std::string key_for(const std::string& contents) const {
    Digest key;
    key.add(fmt::format("{} {} {} {} {} {} {}", kLayoutVersion, contents, tokenizer_.fingerprint(),
                        tokenizer_.end_of_text().value_or(-1), options_.plain,
                        options_.eval_fraction, shard_bytes_));
    for (const SourceFile& file : sources_) key.add(static_cast<int>(file.format)).add(file.packed);
    return key.hex();
  }

  void check_key(const FinishedShards& shards) const {
    if (shards.key == key_) return;
    throw InputError(fmt::format(
        "{:?} holds the shards of other text, another tokenizer or other options; remove it, or "
        "choose another folder",
        folder_.native()));
  }

  [[nodiscard]] bool is_finished() const {
    const auto shards = read_finished(fs_, folder_);
    if (!shards) return false;
    check_key(*shards);
    const auto is_there = [&](const Path& file) { return exists(fs_, file); };
    return std::ranges::all_of(shards->train.files, is_there) &&
           std::ranges::all_of(shards->eval.files, is_there);
  }

  [[nodiscard]] std::vector<Path> finished_parts() const {
    std::vector<Path> parts;
    for (const std::string& name : fs_.list(work_)) {
      if (!name.starts_with('.')) parts.push_back(work_ / name);
    }
    return parts;
  }

  /// Returns nothing if there is nothing to do.
  std::string prepare() {
    const auto status = fs_.status(folder_);
    if (status && status->kind != FileKind::kDirectory) {
      throw InputError(fmt::format("{:?} is not a folder", folder_.native()));
    }
    for (const std::string& name : status ? fs_.list(folder_) : std::vector<std::string>()) {
      if ((name.ends_with(".bin") || folder_ / name == tokenizer_folder(folder_)) &&
          !is_shard_folder(fs_, folder_)) {
        throw InputError(
            fmt::format("{:?} already holds {:?}; choose another folder", folder_.native(), name));
      }
    }
    if (is_finished()) return {};
    return unless_overtaken([&] {
      make_directories(fs_, work_);
      const std::size_t kept = finished_parts().size();
      std::int64_t bytes = 0;
      for (const SourceFile& file : sources_) bytes += file.size;
      log(fmt::format("tokenizing {:.1f} MB in {} file{} into {}{}",
                      static_cast<double>(bytes) / 1e6, sources_.size(),
                      sources_.size() == 1 ? "" : "s", folder_.native(),
                      kept == 0 ? "" : fmt::format("; resuming with {} parts done", kept)));
      return "work";
    });
  }

  /// A packed file is shared only among ranks that would be idle, as each must unpack all of it.
  [[nodiscard]] std::vector<Lane> my_lanes() const {
    std::int64_t total = 1;
    for (const Group& group : groups_) total += group.weight;
    std::vector<Lane> lanes;
    std::int64_t turn = 0;
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      const Group& group = groups_[index];
      const std::int64_t most =
          group.files.front().packed ? ceil_div(group.weight * crew_.ranks, total) : crew_.ranks;
      const std::int64_t stride =
          std::max<std::int64_t>(1, std::min(most, ceil_div(group.weight, shard_bytes_)));
      for (std::int64_t first = 0; first < stride; ++first) {
        if (turn++ % crew_.ranks == crew_.rank) lanes.push_back({index, first, stride});
      }
    }
    return lanes;
  }

  void convert(const Fragment& fragment, std::int64_t token_bytes, std::string& stored) const {
    std::optional<std::int32_t> end = tokenizer_.end_of_text();
    if (tokenizer_.is_bytes() && fragment.file->format == FileFormat::kJsonLines) end = '\n';
    if (!tokenizer_.suffix().empty() && tokenizer_.suffix().back() == end) end.reset();
    TokenIds ids;
    ids.reserve(fragment.bytes.size() / 2);
    encode_fragment(fs_, fragment, tokenizer_, options_.plain, ids, [&] {
      if (end) ids.push_back(*end);
    });
    (token_bytes == 1   ? store<std::uint8_t>
     : token_bytes == 2 ? store<std::uint16_t>
                        : store<std::uint32_t>)(ids, stored);
  }

  /// Returns how many parts this rank has, with those that were there before.
  std::string make_my_parts() {
    std::optional<ShardDraft> draft;
    const auto current = [&]() -> ShardDraft& {
      return draft ? *draft : draft.emplace(fs_, work_, tokenizer_);
    };
    const std::int64_t token_bytes = token_format(tokenizer_).token_bytes;
    FragmentPipeline pipeline(
        crew_.threads,
        [&](const Fragment& fragment, std::string& to) { convert(fragment, token_bytes, to); },
        [&](std::string_view stored) { current().append(stored); });
    const auto commit = [&](const Path& part) {
      current().commit(part);
      draft.reset();
    };

    const std::vector<Lane> lanes = my_lanes();
    for (const Lane& lane : lanes) planned_bytes_ += groups_[lane.group].weight / lane.stride;
    std::int64_t parts = 0;
    for (const Lane& lane : lanes) {
      const Group& group = groups_[lane.group];
      std::optional<DocumentReader> reader;
      for (std::int64_t k = lane.first; k == 0 || is_large(group); k += lane.stride, ++parts) {
        const Path part = work_ / fmt::format("{:09}-{:09}", lane.group, k);
        if (!exists(fs_, part)) {
          if (!read_part(group, k, reader, pipeline)) break;
          pipeline.then([&, part] { commit(part); });
        }
        pass(std::clamp<std::int64_t>(group.weight - k * shard_bytes_, 0, shard_bytes_));
      }
    }
    pipeline.finish();
    return std::to_string(parts);
  }

  [[nodiscard]] bool is_large(const Group& group) const { return group.weight > shard_bytes_; }

  /// Returns false if there is no such part. `reader` keeps the place in a large file.
  bool read_part(const Group& group, std::int64_t k, std::optional<DocumentReader>& reader,
                 FragmentPipeline& pipeline) {
    const auto add = [&](Fragment fragment) { pipeline.add(std::move(fragment)); };
    if (is_large(group)) {
      if (!reader) reader.emplace(fs_, group.files.front(), tokenizer_);
      return reader->read({k * shard_bytes_, (k + 1) * shard_bytes_}, add);
    }
    for (const SourceFile& file : group.files) {
      DocumentReader(fs_, file, tokenizer_).read(kWholeFile, add);
    }
    return true;
  }

  /// This rank's progress stands for that of all.
  void pass(std::int64_t bytes) {
    passed_bytes_ += bytes;
    if (Clock::now() - last_log_ < kLogInterval) return;
    const std::int64_t percent = 100 * passed_bytes_ / (planned_bytes_ + 1);
    log(fmt::format("tokenizing: about {}%", std::min<std::int64_t>(percent, 99)));
  }

  std::string publish(std::int64_t expected_parts, bool files_changed) {
    if (is_finished()) return {};
    if (files_changed) {
      remove_work(fs_, folder_);
      throw InputError("the files changed while they were being tokenized; try again");
    }
    const std::vector<Path> parts = finished_parts();
    if (std::ssize(parts) != expected_parts) {
      throw InputError(fmt::format(
          "{:?} has {} of the {} parts that the ranks wrote; all ranks must see the same folder",
          folder_.native(), parts.size(), expected_parts));
    }
    publish_shards(fs_, folder_, key_, parts, tokenizer_, options_.eval_fraction);
    return {};
  }

  FileSystem& fs_;
  const std::vector<Path>& files_;
  const Tokenizer& tokenizer_;
  const TokenizeOptions& options_;
  const Crew& crew_;

  std::vector<SourceFile> sources_;
  std::int64_t shard_bytes_ = 0;
  std::vector<Group> groups_;
  std::string key_;
  Path folder_;
  Path work_;
  std::int64_t planned_bytes_ = 0;
  std::int64_t passed_bytes_ = 0;
  Clock::time_point last_log_ = Clock::now();
};

}  // namespace

FinishedShards write_shards(FileSystem& fs, const std::vector<Path>& files,
                            const Tokenizer& tokenizer,
                            const std::function<Path(const std::string& key)>& folder_for,
                            const TokenizeOptions& options, const Crew& crew) {
  return ShardJob(fs, files, tokenizer, options, crew).run(folder_for);
}

void write_ids(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer,
               bool plain, int threads, const std::function<void(std::string_view)>& write) {
  const std::vector<SourceFile> sources = describe_sources(fs, files);
  // Each id gets a space before it. Only here is it known which of those start a line.
  const auto convert = [&](const Fragment& fragment, std::string& text) {
    TokenIds ids;
    const auto print = [&] {
      for (const std::int32_t id : ids) text.append(1, ' ').append(fmt::format_int(id).c_str());
      ids.clear();
    };
    encode_fragment(fs, fragment, tokenizer, plain, ids, [&] {
      print();
      text += '\n';
    });
    print();
  };
  bool line_is_open = false;
  FragmentPipeline pipeline(threads, convert, [&](std::string_view text) {
    while (!text.empty()) {
      if (!line_is_open && text.front() == ' ') text.remove_prefix(1);
      const std::size_t size = std::min(text.find('\n'), text.size() - 1) + 1;
      write(text.substr(0, size));
      line_is_open = text[size - 1] != '\n';
      text.remove_prefix(size);
    }
  });
  for (const SourceFile& file : sources) {
    DocumentReader(fs, file, tokenizer).read(kWholeFile, [&](Fragment fragment) {
      pipeline.add(std::move(fragment));
    });
  }
  pipeline.finish();
}

}  // namespace troupe::data
