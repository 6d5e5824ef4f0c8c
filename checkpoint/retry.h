#pragma once

#include <chrono>
#include <functional>

namespace troupe::checkpoint {

/// How long to bear with a network file system's passing errors and late files.
using Patience = std::chrono::milliseconds;
inline constexpr Patience kDefaultPatience = std::chrono::seconds(60);

/// Calls `action` until it throws no IoError, pausing ever longer. Rethrows once `patience` is
/// spent, and at once for errors that waiting does not cure, such as a full disk.
void retry(Patience patience, const std::function<void()>& action);

}  // namespace troupe::checkpoint
