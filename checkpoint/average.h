#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/catalog.h"

namespace troupe::checkpoint {

/// Writes a new checkpoint whose floating-point tensors are the mean of the inputs'. Optimizer
/// slots, counters, settings and the data position are the last input's. The folder appears whole
/// or not at all. Returns the number of tensors that were averaged.
///
/// Throws InputError if `folder` holds anything, or if the inputs' tensors differ in name, type or
/// shape.
std::int64_t average(FileSystem& fs, std::span<const Location> inputs, const Path& folder);

}  // namespace troupe::checkpoint
