// The four ways in which a job gets its state. All ranks call these together; they change nothing
// on the disk, and throw JobError.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "training/trainer.h"

namespace troupe::training {

/// What a rank has before it knows where the job starts from.
struct Launch {
  FileSystem& fs;
  compute::Communicator& communicator;
  compute::Backend& backend;
  const SettingsRequest& request;
};

struct Beginning {
  std::unique_ptr<Trainer> trainer;
  /// Of the starting state, if it has been evaluated.
  std::optional<Score> score;
  /// Lines to announce, such as the settings that changed.
  std::vector<std::string> notes;
};

/// From one of the run's own checkpoints, past any batches that a rewind asked to skip.
Beginning resume_from(const Launch& launch, const Path& checkpoint);

/// For a run with no checkpoint: from `run.branch_from`, else `model.init_from`, else the seed.
Beginning begin_anew(const Launch& launch);

/// What a launch would start from. For one rank on its own; it reads no weights, and throws the
/// errors of core/error.h.
Origin find_origin(FileSystem& fs, const SettingsRequest& request);

}  // namespace troupe::training
