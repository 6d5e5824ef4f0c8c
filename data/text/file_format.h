#pragma once

#include <cstdint>
#include <string>

#include "core/file_system.h"
#include "data/text/input_file.h"

namespace troupe::data {

enum class FileFormat : std::uint8_t { kText, kJsonLines, kPairs, kTokenShard };

/// What one look at a file tells. A corpus may have millions, where each look costs a round trip.
struct FileHead {
  /// Throws InputError for what is not a regular file.
  FileHead(FileSystem& fs, Path file);

  Path path;
  std::int64_t size = 0;
  /// Up to 512 bytes, as they are stored.
  std::string start;
  Packing packing = Packing::kNone;
  bool is_marked_as_parquet = false;

  /// In lower case, and less a last .gz or .zst.
  [[nodiscard]] std::string extension() const;
};

/// A token shard is known by its header. Other files go by their names, in any case and less a
/// last .gz or .zst: .jsonl, .ndjson and .json are JSON Lines, .tsv is pairs, the rest is text.
///
/// Throws InputError for Parquet, archives and other formats that are not read, with a way to
/// convert them.
FileFormat format_of(const FileHead& file);
inline FileFormat format_of(FileSystem& fs, const Path& file) { return format_of({fs, file}); }

}  // namespace troupe::data
