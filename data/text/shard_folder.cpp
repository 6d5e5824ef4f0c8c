#include "data/text/shard_folder.h"

#include <fmt/format.h>

#include <cmath>
#include <future>
#include <sstream>

#include "core/error.h"
#include "data/token_file.h"

namespace troupe::data {
namespace {

constexpr std::string_view kTrain = "train";
constexpr std::string_view kEval = "val";
constexpr std::int64_t kMaxShards = 1'000'000;

Path state_folder(const Path& folder) { return folder / ".tokenize"; }
Path done_file(const Path& folder) { return state_folder(folder) / "done"; }
Path draft_in(const Path& work) { return work / (".draft-" + unique_suffix()); }

const Path& add_shard(const Path& folder, std::string_view split, ShardSet& set) {
  return set.files.emplace_back(folder / fmt::format("{}_{:06}.bin", split, set.files.size()));
}

void copy_tokens(FileSystem& fs, const Path& part, Range bytes, ShardDraft& draft) {
  constexpr std::int64_t kCopyBytes = 1 << 20;
  const auto file = fs.open(part, Access::kBuffered);
  for (std::int64_t at = bytes.begin; at < bytes.end; at += kCopyBytes) {
    std::string chunk(std::min(kCopyBytes, bytes.end - at), '\0');
    if (file->read_at(kShardHeaderBytes + at, std::as_writable_bytes(std::span(chunk))) <
        chunk.size()) {
      throw Error(fmt::format("{:?} is cut short", part.native()));
    }
    draft.append(chunk);
  }
}

void copy_tokenizer(FileSystem& fs, const Path& folder, const Path& work,
                    const Tokenizer& tokenizer) {
  if (tokenizer.is_bytes()) return;
  make_directories(fs, tokenizer_folder(folder));
  // Synced one after another, these would take longer than tokenizing a book.
  std::vector<std::future<Path>> drafts;
  for (const TokenizerFile& file : tokenizer.files()) {
    drafts.push_back(std::async(std::launch::async, [&] {
      Path draft = draft_in(work);
      write_file(fs, draft, file.contents);
      return draft;
    }));
  }
  for (std::size_t i = 0; i < drafts.size(); ++i) {
    fs.rename(drafts[i].get(), tokenizer_folder(folder) / tokenizer.files()[i].name);
  }
  fs.sync_directory(tokenizer_folder(folder));
}

/// A job with other text may have been killed while it published more shards than this one has.
void remove_other_shards(FileSystem& fs, const Path& folder, FinishedShards shards) {
  while (fs.remove(add_shard(folder, kTrain, shards.train))) continue;
  while (fs.remove(add_shard(folder, kEval, shards.eval))) continue;
}

}  // namespace

Path work_folder(const Path& folder, const std::string& key) {
  return state_folder(folder) / ("work-" + key);
}

Path tokenizer_folder(const Path& folder) { return folder / "tokenizer"; }

bool is_shard_folder(FileSystem& fs, const Path& folder) {
  return is_directory(fs, state_folder(folder));
}

std::optional<FinishedShards> read_finished(FileSystem& fs, const Path& folder) {
  if (!exists(fs, done_file(folder))) return std::nullopt;
  std::istringstream record(read_file(fs, done_file(folder)));
  FinishedShards shards;
  record >> shards.key;
  for (const auto& [split, set] : {std::pair(kTrain, &shards.train), {kEval, &shards.eval}}) {
    std::int64_t count = 0;
    if (!(record >> count >> set->tokens) || count > kMaxShards) {
      throw InputError(fmt::format("{:?} is damaged; remove {:?} and tokenize again",
                                   done_file(folder).native(), folder.native()));
    }
    while (std::ssize(set->files) < count) add_shard(folder, split, *set);
  }
  return shards;
}

FinishedShards require_finished(FileSystem& fs, const Path& folder) {
  if (auto shards = read_finished(fs, folder)) return *std::move(shards);
  throw InputError(fmt::format("{:?} is not fully tokenized; run the same `troupe tokenize` again",
                               folder.native()));
}

ShardDraft::ShardDraft(FileSystem& fs, const Path& work, Tokenizer tokenizer)
    : fs_(fs),
      tokenizer_(std::move(tokenizer)),
      path_(draft_in(work)),
      file_(fs.create(path_, {})) {}

void ShardDraft::append(std::string_view stored) {
  file_->write_at(kShardHeaderBytes + stored_bytes_, std::as_bytes(std::span(stored)));
  stored_bytes_ += std::ssize(stored);
}

void ShardDraft::commit(const Path& file) {
  const std::string header = shard_header(tokenizer_, stored_bytes_);
  file_->write_at(0, std::as_bytes(std::span(header)));
  file_->sync();
  fs_.rename(path_, file);
}

void publish_shards(FileSystem& fs, const Path& folder, const std::string& key,
                    const std::vector<Path>& parts, const Tokenizer& tokenizer,
                    double eval_fraction) {
  const Path work = work_folder(folder, key);
  const std::int64_t width = token_format(tokenizer).token_bytes;
  std::vector<std::int64_t> sizes;
  std::int64_t total = 0;
  for (const Path& part : parts) {
    total +=
        sizes.emplace_back(fs.open(part, Access::kBuffered)->size() - kShardHeaderBytes) / width;
  }
  FinishedShards shards{key};
  shards.eval.tokens = std::llround(static_cast<double>(total) * eval_fraction);
  shards.train.tokens = total - shards.eval.tokens;
  if (total == 0) throw InputError("the files hold no text");
  if (shards.train.tokens == 0 || (eval_fraction > 0 && shards.eval.tokens == 0)) {
    throw InputError(
        fmt::format("{} tokens are too few to hold out {} of them", total, eval_fraction));
  }

  std::int64_t train_left = shards.train.tokens * width;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto publish = [&](Range bytes, std::string_view split, ShardSet& set) {
      if (bytes.empty()) return;
      if (bytes.size() == sizes[i]) {
        // The part stays, so that a kill from here on loses nothing.
        const Path second_name = draft_in(work);
        fs.link(parts[i], second_name);
        fs.rename(second_name, add_shard(folder, split, set));
      } else {
        ShardDraft draft(fs, work, tokenizer);
        copy_tokens(fs, parts[i], bytes, draft);
        draft.commit(add_shard(folder, split, set));
      }
    };
    const std::int64_t for_training = std::min(train_left, sizes[i]);
    publish({0, for_training}, kTrain, shards.train);
    publish({for_training, sizes[i]}, kEval, shards.eval);
    train_left -= for_training;
  }
  remove_other_shards(fs, folder, shards);
  copy_tokenizer(fs, folder, work, tokenizer);
  fs.sync_directory(folder);
  replace_file(fs, done_file(folder),
               fmt::format("{}\n{} {}\n{} {}\n", key, shards.train.files.size(),
                           shards.train.tokens, shards.eval.files.size(), shards.eval.tokens));
}

void remove_work(FileSystem& fs, const Path& folder) {
  try {
    for (const std::string& name : fs.list(state_folder(folder))) {
      if (name.starts_with("work-")) remove_tree(fs, state_folder(folder) / name);
    }
  } catch (const IoError&) {  // NOLINT(bugprone-empty-catch)
    // Another job is still writing there and will remove it, or the folder is read-only.
  }
}

}  // namespace troupe::data
