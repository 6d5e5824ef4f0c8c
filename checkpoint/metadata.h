// What a checkpoint holds beside its tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.h"
#include "core/metrics.h"

namespace troupe::checkpoint {

/// The best of a run's scheduled evaluations, by its metric.
struct BestSoFar {
  std::int64_t step = 0;
  double value = 0;
  std::int64_t evaluations_since = 0;
};

struct Metadata {
  std::int64_t step = 0;
  std::int64_t update_count = 0;
  /// Only if the weights of this very step were evaluated. What was not recorded is NaN.
  std::optional<Score> score;
  /// The resolved settings, which become the checkpoint's config.toml.
  std::string settings;
  /// The position in the data and the data's identity, in any short form. It becomes the train_ds
  /// file, and can still be read after that file has been removed.
  std::string data_state;
  /// Further files by name, such as a tokenizer.
  std::map<std::string, std::string> attachments;
  /// How many examples an evaluation scores. Scores compare only where this is equal.
  std::int64_t eval_examples = 0;
  /// What makes a score the best in this run.
  Metric metric = Metric::kLoss;
  std::optional<BestSoFar> best;
};

/// Reads a checkpoint folder's small files and verifies them.
/// Throws DamageError naming a file that is wrong or missing, InputError if the format is newer
/// than this program, and IoError.
Metadata read_metadata(FileSystem& fs, const Path& checkpoint);

/// Writes those files, durably, into a folder that holds the finished bundle.
void write_metadata(FileSystem& fs, const Path& checkpoint, const Metadata& metadata);

/// The manifest alone, which is quick to read. Throws like `read_metadata`.
struct Manifest {
  /// Without settings or attachments.
  Metadata metadata;
  /// The files whose checksums it holds.
  std::vector<std::string> files;
};
Manifest read_manifest(FileSystem& fs, const Path& checkpoint);

/// Nothing if the manifest is missing, damaged or too new.
std::optional<Manifest> read_manifest_if_valid(FileSystem& fs, const Path& checkpoint);

/// Reads all of a checkpoint, throws what restoring it would, and returns its tensors' size.
std::int64_t verify_checkpoint(FileSystem& fs, const Path& checkpoint, int cores);

struct Rewind {
  std::int64_t step = 0;
  std::int64_t skip_batches = 0;
};
std::string encode_rewind(const Rewind& rewind);
/// Throws DamageError.
Rewind read_rewind(FileSystem& fs, const Path& file);

/// The batches that a rewind asked to skip when the run resumes from this checkpoint; usually 0.
/// Add them to the position in `data_state`. Later checkpoints then hold the sum, so they are
/// skipped once however often the job restarts.
std::int64_t batches_to_skip(FileSystem& fs, const Path& checkpoint);

}  // namespace troupe::checkpoint
