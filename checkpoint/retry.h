#pragma once

#include <chrono>
#include <functional>

#include "core/file_system.h"

namespace troupe::checkpoint {

/// How long to bear with a network file system's passing errors and late files.
using Patience = std::chrono::milliseconds;
inline constexpr Patience kDefaultPatience = std::chrono::seconds(60);

/// Calls `action` until it throws no IoError, pausing ever longer. Rethrows once `patience` is
/// spent, and at once for errors that waiting does not cure, such as a full disk.
void retry(Patience patience, const std::function<void()>& action);

/// For clean-up that is made good later if it fails: returns false in place of an IoError.
bool try_to(const std::function<void()>& action);

/// Waits within `patience` until `has_arrived`, or throws an IoError that names `path`.
void await_arrival(Patience patience, const Path& path, const std::function<bool()>& has_arrived);

/// Renames with retries. NFS can report a failure for a rename that it made; that counts as done.
void rename_patiently(FileSystem& fs, const Path& from, const Path& to, Patience patience);

}  // namespace troupe::checkpoint
