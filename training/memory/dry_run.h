// The memory plan of `troupe train --dry-run`.
#pragma once

#include <cstdint>
#include <string>

#include "compute/parallel/communicator.h"
#include "core/file_system.h"
#include "training/settings_request.h"

namespace troupe::training {

/// The machines to plan for. 0 stands for what the command itself runs on.
struct DryRunOptions {
  std::int64_t ranks = 0;
  std::int64_t ranks_per_host = 0;
  /// Each rank has a GPU of this size.
  double device_gib = 0;
  double host_gib = 0;

  bool operator==(const DryRunOptions&) const = default;
};

struct DryRun {
  /// The plan for people, and as one JSON object. Neither ends in a newline.
  std::string text;
  std::string json;
  bool fits = false;
};

/// Writes nothing, and reads no training data. All ranks call it together. Throws JobError.
DryRun dry_run(FileSystem& fs, compute::Communicator& communicator, const SettingsRequest& request,
               const DryRunOptions& options);

}  // namespace troupe::training
