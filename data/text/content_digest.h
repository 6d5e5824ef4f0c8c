#pragma once

#include <string>
#include <vector>

#include "core/file_system.h"
#include "data/text/crew.h"

namespace troupe::data {

/// Sixteen hexadecimal digits that stand for every stored byte of `files` and for their order, but
/// not for their names or times. All ranks call it together, and share the reading.
std::string digest_of(FileSystem& fs, const std::vector<Path>& files, const Crew& crew);

}  // namespace troupe::data
