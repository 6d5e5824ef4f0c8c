#pragma once

#include <span>

#include "checkpoint/retry.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

struct MergeOptions {
  /// Leaves the inputs as they are, for the caller to remove when it has time.
  bool keep_inputs = false;
  /// Removes each input's directory if the merge leaves it empty.
  bool delete_old_dirs = true;
  /// Skips inputs that have no index. One at least must have.
  bool allow_missing = false;
  /// Makes the destination's directory and its parents if they are missing.
  bool make_folder = true;
  /// Refuses slices that do not add up to their tensor.
  bool require_whole = false;
  Patience patience = kDefaultPatience;
};

/// Joins bundles into one at `destination`, which may be one of them, and removes the inputs. Data
/// files are linked, not read, unless the file system cannot link them.
///
/// The inputs stay whole until the merged bundle is durable, so after a failure or a crash one or
/// the other holds all the data. Throws InputError, having changed nothing, for a missing input, a
/// tensor in two inputs, slices that disagree or another bundle at `destination`; DamageError for
/// a damaged index or a cut data file.
void merge_bundles(FileSystem& fs, std::span<const Path> inputs, const Path& destination,
                   const MergeOptions& options = {});

}  // namespace troupe::checkpoint
