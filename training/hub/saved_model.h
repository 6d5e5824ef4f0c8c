// Any MODEL that a user can name: a run, RUN@best, RUN@N, a checkpoint or a Hugging Face folder.
// These only read.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/catalog.h"
#include "checkpoint/metadata.h"
#include "data/text/tokenizer.h"
#include "training/local_model.h"

namespace troupe::training {

struct SavedModel {
  /// The checkpoint, or the Hugging Face folder.
  Path folder;
  /// A checkpoint's own. For a Hugging Face folder, its model and sizes to evaluate it with.
  Settings settings;
  /// The folder with its tokenizer, chat template and stop tokens; empty if it carries none, as a
  /// model of bytes does not. Use this and not `settings.data.tokenizer`, which may be gone.
  Path tokenizer;
  /// Only of a checkpoint.
  std::optional<checkpoint::Metadata> metadata;
  /// The rates of a Hugging Face model's dropout, if they differ.
  std::string unequal_dropout;
};

/// Whether `name` is a folder in the manner of Hugging Face, usable or not.
bool names_hub_folder(FileSystem& fs, const std::string& name);

/// checkpoint::locate, with advice for names that were meant as a Hugging Face model's.
checkpoint::Location locate_checkpoint(FileSystem& fs, const std::string& name);

/// Throws as checkpoint::read_metadata does.
SavedModel read_checkpoint(FileSystem& fs, const Path& folder);

/// As far as its config.json tells, which may be wrong on `model.tied`. Throws InputError.
SavedModel describe_hub_folder(FileSystem& fs, const Path& folder);

/// Reads the model's small files. Throws InputError for one that troupe cannot run.
SavedModel read_model(FileSystem& fs, const std::string& name);

/// The one at `given`, if that is not empty, else the model's own, else nothing. Throws InputError,
/// calling `given` by the name `option`, if its ids cannot be those that the model learned.
std::optional<data::Tokenizer> tokenizer_of(FileSystem& fs, const SavedModel& model,
                                            const std::string& given, std::string_view option);

/// Whether it has a weight for each position, so that `model.context` is one of its shapes.
bool has_fixed_context(const compute::ModelConfig& model);

/// Throws InputError if the weights cannot work with `context` positions. 0 stands for their own.
void check_context(const SavedModel& model, std::int64_t context);

// All ranks call the rest together, and they throw JobError.

/// `read_model`. Rank 0 looks, so that all get the same one although a run may be saving.
SavedModel find_model(FileSystem& fs, compute::Communicator& communicator, const std::string& name);

void load_weights(FileSystem& fs, const SavedModel& from, LocalModel& to);

/// The model's weights on `backend`, with no memory for training. To choose the precision or the
/// sharding, change `model.settings` first.
std::unique_ptr<LocalModel> load_model(FileSystem& fs, compute::Communicator& communicator,
                                       compute::Backend& backend, const SavedModel& model);

}  // namespace troupe::training
