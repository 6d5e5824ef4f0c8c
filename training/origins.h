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
  std::optional<double> eval_loss;
  /// Lines to announce, such as the settings that changed.
  std::vector<std::string> notes;
};

/// From one of the run's own checkpoints, past any batches that a rewind asked to skip.
Beginning resume_from(const Launch& launch, const Path& checkpoint);

/// For a run with no checkpoint: from `run.branch_from`, else `model.init_from`, else the seed.
Beginning begin_anew(const Launch& launch);

/// The model that a user named: a run, a checkpoint or a TensorFlow bundle.
struct Source {
  Path prefix;
  /// Empty unless troupe wrote it.
  Path checkpoint;
};

/// Rank 0 looks, so that all get the same one although a live run may be adding checkpoints.
Source find_source(FileSystem& fs, compute::Communicator& communicator, const std::string& name);

/// The settings with which a checkpoint was written. For one rank on its own.
Settings saved_settings(const checkpoint::Metadata& metadata, const Path& checkpoint);

}  // namespace troupe::training
