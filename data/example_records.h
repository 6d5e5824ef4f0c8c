// TFRecord files of Examples with the integer lists `inputs` and `targets`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/file_system.h"
#include "data/problems/problem.h"
#include "data/text/file_format.h"

namespace troupe::data {

/// Takes an example, and its line's number or its record's offset.
using PairSink = std::function<void(const Pair&, std::int64_t)>;

/// With its framing.
std::string to_record(const Pair& pair);

/// Whether the name, less a last .gz, ends like "-00003-of-00010".
bool has_shard_name(const Path& file);
/// Whether a file is named .tfrecord or starts like one, once it is unpacked.
bool holds_records(FileSystem& fs, const FileHead& file);

/// Streams a file, which may be packed. Throws InputError, with the file and the offset, for a
/// record that is damaged, cut short, over 64 MiB or not such an Example.
void read_records(FileSystem& fs, const Path& file, const PairSink& sink);

/// Throws InputError that reads: "a.tfrecord", record at offset 120: `fault`.
[[noreturn]] void refuse_record(const Path& file, std::int64_t offset, std::string_view fault);

}  // namespace troupe::data
