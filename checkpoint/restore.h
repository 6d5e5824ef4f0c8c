// Filling a model's state from a checkpoint, whatever ranks wrote it.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/state.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

/// How a checkpoint's object graph differs from a layout. Each item is a line fit to show.
struct StateDiff {
  /// In the layout but not in the checkpoint.
  std::vector<std::string> missing;
  /// Of another shape or type.
  std::vector<std::string> reshaped;
  /// In the checkpoint's model but not in the layout.
  std::vector<std::string> extra;
  /// Weights that are tied on one side only.
  std::vector<std::string> warnings;

  [[nodiscard]] bool empty() const;
  /// All of the above, a line each.
  [[nodiscard]] std::string describe() const;
};

struct RestoreRequest {
  /// The bundle: `bundle_prefix(folder)` or `Location::prefix`.
  Path prefix;
  /// With no slots, and only pieces of weights, it reads the weights alone.
  StateLayout layout;
  std::vector<Piece> pieces;
  /// Stores bytes at an address inside a piece. Leave it empty for host memory. It is called only
  /// on the thread that calls `restore_state`.
  std::function<void(void* to, std::span<const std::byte> from)> upload;
  /// The cores that this rank may use.
  int threads = 1;
};

/// Fills every piece, verifying the checksum of each stored slice that it touches. What it returns
/// has only `extra` and `warnings`, is the same on all ranks, and is for the caller to show.
///
/// Throws InputError, with the whole difference, if anything is missing or of another shape;
/// DamageError naming the file and tensor; or IoError. The pieces are then unspecified.
StateDiff restore_state(FileSystem& fs, const RestoreRequest& request);

}  // namespace troupe::checkpoint
