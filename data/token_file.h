#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/file_system.h"
#include "core/shape.h"

namespace troupe::data {

struct TokenFormat {
  /// As in "plain text".
  std::string_view name;
  std::int64_t token_bytes = 1;
  /// The size of the vocabulary that such files are made with.
  std::int64_t vocab = 0;

  bool operator==(const TokenFormat&) const = default;
};

/// A memory-mapped llm.c token shard, or plain text whose bytes are its tokens.
class TokenFile {
 public:
  /// Throws InputError for a file that is empty, cut short or of a kind that is not read.
  TokenFile(FileSystem& fs, Path path);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const TokenFormat& format() const { return format_; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(stored_) / format_.token_bytes; }

  /// The tokens in `range` as the file stores them.
  [[nodiscard]] std::span<const std::byte> stored(Range range) const;

  /// Copies the tokens from `first` on. Throws InputError for one that is not below `vocab`.
  void read(std::int64_t first, std::span<std::int32_t> to, std::int64_t vocab) const;

 private:
  Path path_;
  std::unique_ptr<MappedFile> mapping_;
  TokenFormat format_;
  std::span<const std::byte> stored_;
};

}  // namespace troupe::data
