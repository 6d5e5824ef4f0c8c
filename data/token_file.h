#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/file_system.h"
#include "core/shape.h"

namespace troupe::data {

class Tokenizer;

struct TokenFormat {
  /// As in "plain text".
  std::string name;
  std::int64_t token_bytes = 1;
  /// The size of the vocabulary that such files are made with.
  std::int64_t vocab = 0;

  bool operator==(const TokenFormat&) const = default;
};

/// The format of the shards that `tokenizer` makes: plain text's for `bytes`, and llm.c's for the
/// vocabularies of GPT-2 and Llama 3.
TokenFormat token_format(const Tokenizer& tokenizer);

inline constexpr std::int64_t kShardHeaderBytes = 1024;

/// llm.c's header, with a record of `tokenizer` in its unused part, for tokens that take up
/// `stored_bytes`. Throws InputError if they are too many for one shard.
std::string shard_header(const Tokenizer& tokenizer, std::int64_t stored_bytes);

/// Whether a file's first four bytes are a shard's.
bool starts_like_shard(std::string_view start);

/// A memory-mapped token shard, or plain text whose bytes are its tokens.
class TokenFile {
 public:
  /// Throws InputError for a file that is empty, cut short or of a kind that is not read.
  TokenFile(FileSystem& fs, Path path);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const TokenFormat& format() const { return format_; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(stored_) / format_.token_bytes; }

  /// Throws InputError unless these are `tokenizer`'s tokens.
  void check_made_with(const Tokenizer& tokenizer) const;

  /// The tokens in `range` as the file stores them.
  [[nodiscard]] std::span<const std::byte> stored(Range range) const;

  /// Copies the tokens from `first` on. Throws InputError for one that is not below `vocab`.
  void read(std::int64_t first, std::span<std::int32_t> to, std::int64_t vocab) const;

 private:
  Path path_;
  std::unique_ptr<MappedFile> mapping_;
  TokenFormat format_;
  /// The tokenizer's fingerprint, if the file records one.
  std::string made_with_;
  std::span<const std::byte> stored_;
};

}  // namespace troupe::data
