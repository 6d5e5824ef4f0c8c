#pragma once

#include <cstdint>

#include "core/random.h"

namespace troupe::data {

/// Entry `index` of the permutation of 0 to `count` - 1 that `key` picks, in constant memory and
/// constant expected time. Changing this function changes the order of every run.
std::int64_t permuted(std::int64_t index, std::int64_t count, RandomKey key);

}  // namespace troupe::data
