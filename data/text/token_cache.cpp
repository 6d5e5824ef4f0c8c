#include "data/text/token_cache.h"

#include <fmt/format.h>

#include <set>

#include "core/error.h"
#include "data/text/file_format.h"
#include "data/text/input_file.h"
#include "data/text/tokenize.h"
#include "data/token_file.h"

namespace troupe::data {
namespace {

/// Linux gives a process 65,530 mappings. More text files than this are joined into shards.
constexpr std::size_t kMaxMappedFiles = 60'000;

void check_shards(FileSystem& fs, const std::vector<Path>& shards, const Tokenizer& tokenizer) {
  std::set<Path> folders;
  for (const Path& shard : shards) {
    if (!tokenizer.is_bytes()) TokenFile(fs, shard).check_made_with(tokenizer);
    folders.insert(parent_of(shard));
  }
  for (const Path& folder : folders) {
    if (is_shard_folder(fs, folder)) require_finished(fs, folder);
  }
}

bool needs_tokenizing(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer) {
  std::vector<Path> shards;
  for (const Path& file : files) {
    const FileHead head(fs, file);
    const FileFormat format = format_of(head);
    if (format == FileFormat::kTokenShard) {
      shards.push_back(file);
    } else if (format != FileFormat::kText || !tokenizer.is_bytes() ||
               files.size() > kMaxMappedFiles || head.packing != Packing::kNone) {
      // Tokenizing refuses any shard among the rest.
      if (shards.empty()) return true;
      throw InputError(fmt::format("{:?} is a token shard but {:?} is not; give one kind of file",
                                   shards.front().native(), file.native()));
    }
  }
  check_shards(fs, shards, tokenizer);
  return false;
}

}  // namespace

std::vector<Path> token_files(FileSystem& fs, const std::vector<Path>& files,
                              const Tokenizer& tokenizer, const Path& cache, const Crew& crew) {
  const auto decide = [&] {
    return crew.rank == 0 && needs_tokenizing(fs, files, tokenizer) ? "tokenize" : "";
  };
  if (on_all_ranks(crew, decide).front().empty()) return files;
  const auto folder_for = [&](const std::string& key) { return cache / ("tokens-" + key); };
  return write_shards(fs, files, tokenizer, folder_for, {.cache = cache}, crew).train.files;
}

std::optional<Path> tokenizer_beside(FileSystem& fs, const Path& file) {
  const Path folder = parent_of(file);
  if (!is_shard_folder(fs, folder) || !has_tokenizer(fs, tokenizer_folder(folder))) {
    return std::nullopt;
  }
  return tokenizer_folder(folder);
}

}  // namespace troupe::data
