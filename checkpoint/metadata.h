// What a checkpoint holds beside its tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/file_system.h"

namespace troupe::checkpoint {

struct Metadata {
  std::int64_t step = 0;
  std::int64_t update_count = 0;
  /// Only if the weights of this very step were evaluated.
  std::optional<double> eval_loss;
  /// The resolved settings, which become the checkpoint's config.toml.
  std::string settings;
  /// The position in the data and the data's identity, in any short form. It becomes the train_ds
  /// file, and can still be read after that file has been removed.
  std::string data_state;
  /// Further files by name, such as a tokenizer.
  std::map<std::string, std::string> attachments;
};

/// Reads a checkpoint folder's small files and verifies them.
/// Throws DamageError naming a file that is wrong or missing, InputError if the format is newer
/// than this program, and IoError.
Metadata read_metadata(FileSystem& fs, const Path& checkpoint);

/// The batches that a rewind asked to skip when the run resumes from this checkpoint; usually 0.
/// Add them to the position in `data_state`. Later checkpoints then hold the sum, so they are
/// skipped once however often the job restarts.
std::int64_t batches_to_skip(FileSystem& fs, const Path& checkpoint);

}  // namespace troupe::checkpoint
