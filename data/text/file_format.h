#pragma once

#include <cstdint>

#include "core/file_system.h"

namespace troupe::data {

enum class FileFormat : std::uint8_t { kText, kJsonLines, kPairs, kTokenShard };

/// A token shard is known by its header. Other files go by their names, in any case and less a
/// last .gz or .zst: .jsonl, .ndjson and .json are JSON Lines, .tsv is pairs, the rest is text.
///
/// Throws InputError for what is not a regular file, and for Parquet, archives and other formats
/// that are not read, with a way to convert them.
FileFormat format_of(FileSystem& fs, const Path& file);

}  // namespace troupe::data
