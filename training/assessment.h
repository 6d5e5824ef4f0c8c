// Scoring a saved model, outside any run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "training/evaluation.h"
#include "training/settings_request.h"

namespace troupe::training {

struct Assessment {
  /// The checkpoint, or the Hugging Face folder.
  Path folder;
  /// Only of a checkpoint.
  std::optional<std::int64_t> step;
  Score score;
};

/// Scores any MODEL on all of its held-out data or on what `request` names.
/// Reads only the weights and changes nothing, so it is safe beside a running job.
/// All ranks call it together. Throws JobError, also for a setting that has no bearing on it.
Assessment assess(FileSystem& fs, compute::Communicator& communicator, const std::string& model,
                  const SettingsRequest& request);

/// The settings that `assess` takes, for people.
std::string assessment_settings();

}  // namespace troupe::training
