#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "compute/matrix.h"

namespace troupe::compute {

enum class Pass : std::uint8_t { kForward, kBackward };

/// An op that has just been handed to the device. The views last only as long as the call.
struct WatchedOp {
  /// The parameter group that it ran in, such as "blocks/3".
  std::string_view scope;
  std::string_view op;
  Pass pass = Pass::kForward;
  /// Absent optional operands keep their place, as null matrices.
  std::span<const Matrix> inputs;
  std::span<const Matrix> outputs;
};

/// May download what it is shown.
using Watcher = std::function<void(const WatchedOp&)>;

}  // namespace troupe::compute
