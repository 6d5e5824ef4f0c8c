#pragma once

#include <cstdint>

namespace troupe::compute {

enum class Sharding : std::uint8_t {
  /// Master weights and optimizer state are shared out.
  kOptimizer,
  /// So are working weights and gradients, except for the block that is running.
  kFull,
};

}  // namespace troupe::compute
