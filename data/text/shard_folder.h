// A folder of token shards that troupe made:
//
//   train_000000.bin ...    llm.c's layout, with the tokenizer's fingerprint in the header
//   val_000000.bin ...      the held-out tokens, if any
//   tokenizer/              a copy of the tokenizer
//   .tokenize/done          what it was made from. Without it the folder is unfinished
//   .tokenize/work-KEY/     until then, the parts that are finished, and drafts
//
// Whoever works on one key writes the same bytes, and each file arrives by a rename. So any number
// of jobs may work in a folder at once, and any of them may be killed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.h"
#include "data/text/tokenizer.h"

namespace troupe::data {

struct ShardSet {
  std::vector<Path> files;
  std::int64_t tokens = 0;
};

struct FinishedShards {
  /// Of the text, the tokenizer and the options.
  std::string key;
  ShardSet train;
  ShardSet eval;
};

/// Whether tokenizing into `folder` has begun.
bool is_shard_folder(FileSystem& fs, const Path& folder);
/// Nothing if the folder is unfinished. Some of the files may have been removed since.
std::optional<FinishedShards> read_finished(FileSystem& fs, const Path& folder);
/// Like `read_finished`, but throws InputError for an unfinished folder.
FinishedShards require_finished(FileSystem& fs, const Path& folder);

Path work_folder(const Path& folder, const std::string& key);
Path tokenizer_folder(const Path& folder);

/// A shard that is being written, under a hidden name in `work`.
class ShardDraft {
 public:
  ShardDraft(FileSystem& fs, const Path& work, Tokenizer tokenizer);

  /// Takes tokens as the shard stores them.
  void append(std::string_view stored);
  /// Syncs it and gives it its name.
  void commit(const Path& file);

 private:
  FileSystem& fs_;
  Tokenizer tokenizer_;
  Path path_;
  std::unique_ptr<WritableFile> file_;
  std::int64_t stored_bytes_ = 0;
};

/// Makes the `parts` in the work folder, which must be all, the folder's shards, with the last
/// `eval_fraction` of their tokens held out. Throws InputError if either side would be empty.
void publish_shards(FileSystem& fs, const Path& folder, const std::string& key,
                    const std::vector<Path>& parts, const Tokenizer& tokenizer,
                    double eval_fraction);

/// Removes the work folders, as far as other jobs let it.
void remove_work(FileSystem& fs, const Path& folder);

}  // namespace troupe::data
