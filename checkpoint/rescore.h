#pragma once

#include <string>

#include "checkpoint/metadata.h"

namespace troupe::checkpoint {

/// The manifest of `checkpoint` for after a late evaluation: with the score, metric, best and count
/// of examples of `evaluated`, and all else as it is. Throws like `read_metadata`.
std::string rescored_manifest(FileSystem& fs, const Path& checkpoint, const Metadata& evaluated);

}  // namespace troupe::checkpoint
