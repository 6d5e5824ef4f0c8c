#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file_system.h"

namespace troupe::data {

enum class Split : std::uint8_t { kTrain, kEval };

/// The files that `patterns` name, pattern by pattern, each one's matches in byte order.
///
/// A name that exists stands for itself, so a folder such as "books [1]" needs no escaping. Any
/// other name is a shell pattern, whose wildcards match neither a slash nor a leading dot.
///
/// A folder stands for the files in it and below it, less hidden and empty ones; one that `troupe
/// tokenize` made stands for its shards of `split`. A pattern that matches files leaves out the
/// folders that it matches too. The folders of `outputs` and of runs are passed over, so that what
/// a command writes is not its input the next time.
///
/// Throws InputError for a pattern that finds no file.
std::vector<Path> find_files(FileSystem& fs, const std::vector<std::string>& patterns,
                             Split split = Split::kTrain, const std::vector<Path>& outputs = {});

}  // namespace troupe::data
