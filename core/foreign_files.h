// For files, and names inside them, that may have come from anyone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/file_system.h"

namespace troupe {

/// Throws InputError for a pipe or a device, which may never open or never end.
void check_regular(const Path& file, const FileStatus& status);

/// All of a file of at most `max_mib` MiB. Throws InputError, before reading any of it, for a
/// larger one or one that is not regular. Throws IoError if it is missing.
std::string read_limited(FileSystem& fs, const Path& file, std::int64_t max_mib);

/// Whether `name` can only mean an entry of the folder that it is joined to.
bool is_plain_name(std::string_view name);

/// The same for a path, which may go down through folders.
bool stays_inside(const Path& relative);

}  // namespace troupe
