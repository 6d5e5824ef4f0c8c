// From a command line to a rank that is ready for its next step.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "checkpoint/run_folder.h"
#include "diagnostics/metrics_file.h"
#include "diagnostics/tensorboard.h"
#include "training/deadline.h"
#include "training/journal.h"
#include "training/trainer.h"

namespace troupe::training {

/// One rank's hold on a run.
struct Run {
  FileSystem& fs;
  /// `RunFolder::job`.
  std::string job;
  // On rank 0 only.
  std::optional<Deadline> deadline;
  std::unique_ptr<checkpoint::RunFolder> folder;
  std::unique_ptr<diagnostics::MetricsFile> metrics;
  std::unique_ptr<diagnostics::EventFile> events;

  std::unique_ptr<compute::Backend> backend;
  std::unique_ptr<Trainer> trainer;
  /// The run's newest checkpoint, if it has one.
  std::optional<std::int64_t> saved_step;
  /// Of the state that the job starts with, if known.
  std::optional<Score> score;
  std::optional<checkpoint::BestSoFar> best;
  /// The console's, up to the end of start-up. Those that are due are in the trainer's settings.
  StandingOrders orders;
};

/// Takes the run's folder, restores its newest whole checkpoint or else begins anew, and brings
/// config.toml and the metrics up to that point. Newer checkpoints that are proven damaged are set
/// aside, but only once an older one has been restored.
///
/// All ranks call it together, and rank 0's `deadline` counts. Throws JobError; a refused launch
/// leaves the run as it was.
Run open_run(FileSystem& fs, compute::Communicator& communicator, const SettingsRequest& request,
             std::optional<Deadline> deadline = {});

/// How long to bear with a network file system before a save counts as failed.
checkpoint::Patience patience(const Settings& settings);

}  // namespace troupe::training
