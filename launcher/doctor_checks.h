// What `troupe doctor` checks and times on one rank.
#pragma once

#include <string>
#include <vector>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"
#include "core/file_system.h"

namespace troupe::launcher {

struct Reading {
  /// The JSON field, which ends in the unit.
  std::string key;
  std::string label;
  double value = 0;
  std::string unit;
};

struct Findings {
  std::vector<Reading> readings;
  /// Anything here makes the rank unfit to train.
  std::vector<std::string> problems;
};

// `quick` takes small sizes, whose rates understate the hardware's.

/// Compares every kernel with the CPU back end's on one thread.
void check_device(compute::Backend& backend, bool quick, Findings& findings);
void time_device(compute::Backend& backend, bool quick, Findings& findings);

// All ranks call these together.

void examine_links(compute::Backend& backend, bool quick, Findings& findings);
/// Does what a checkpoint needs in a temporary folder, where `run_dir` is or would be made.
void examine_disk(FileSystem& fs, compute::Communicator& communicator, const Path& run_dir,
                  bool quick, Findings& findings);

}  // namespace troupe::launcher
