#pragma once

#include <string>
#include <vector>

#include "core/file_system.h"

namespace troupe::data {

/// The files that `patterns` name, pattern by pattern, each one's matches in byte order.
///
/// A name that exists stands for itself, so a folder such as "books [1]" needs no escaping. Any
/// other name is a shell pattern, whose wildcards match neither a slash nor a leading dot.
/// Throws InputError for a pattern that finds no file.
std::vector<Path> find_files(FileSystem& fs, const std::vector<std::string>& patterns);

}  // namespace troupe::data
