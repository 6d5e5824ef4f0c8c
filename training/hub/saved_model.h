// Any MODEL that a user can name: a run, RUN@best, RUN@N, a checkpoint or a Hugging Face folder.
// All ranks call these together. They only read, and throw JobError.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "checkpoint/metadata.h"
#include "training/local_model.h"

namespace troupe::training {

struct SavedModel {
  /// The checkpoint, or the Hugging Face folder.
  Path folder;
  /// A checkpoint's own. For a Hugging Face folder, its model and the defaults for fine-tuning it.
  Settings settings;
  /// The folder with its tokenizer, chat template and stop tokens; empty if it carries none, as a
  /// model of bytes does not. Use this and not `settings.data.tokenizer`, which may be gone.
  Path tokenizer;
  /// Only of a checkpoint.
  std::optional<checkpoint::Metadata> metadata;
};

/// Reads the model's small files, and refuses one that troupe cannot run.
SavedModel find_model(FileSystem& fs, compute::Communicator& communicator, const std::string& name);

/// The model's weights on `backend`, with no memory for training. To choose the precision or the
/// sharding, change `model.settings` first.
std::unique_ptr<LocalModel> load_model(FileSystem& fs, compute::Communicator& communicator,
                                       compute::Backend& backend, const SavedModel& model);

}  // namespace troupe::training
