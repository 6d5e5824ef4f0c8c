// Finding checkpoints. These only read, so they are safe beside a running job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/retention.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

/// RUN/checkpoint_N.
Path checkpoint_folder(const Path& run, std::int64_t step);

/// The bundle inside a checkpoint's folder.
Path bundle_prefix(const Path& checkpoint);

/// The steps of the run's checkpoints, rising, damaged ones included. None if `run` is missing.
std::vector<std::int64_t> list_steps(FileSystem& fs, const Path& run);

/// The same with what retention needs, less those whose manifest is damaged, too new or of another
/// step than their name says.
std::vector<SavedStep> list_saved(FileSystem& fs, const Path& run);

/// The N of everything that is called checkpoint_N, rising, even an emptied folder or a dead link.
/// A job must account for each before it starts from an earlier state.
std::vector<std::int64_t> list_named_steps(FileSystem& fs, const Path& run);

/// Throws InputError if `run` is a file or a checkpoint.
void check_can_hold_run(FileSystem& fs, const Path& run);

/// Throws InputError if `folder` is called checkpoint_N for another step.
void check_name_fits_step(const Path& folder, std::int64_t step);

/// The text of TensorFlow's state file for a run with these steps, of which there must be one.
std::string state_file_text(const std::vector<std::int64_t>& steps);

/// The bundles that a folder's state file names, the latest last. None if it has no such file.
/// All lie inside the folder, wherever the file says that they are.
std::vector<Path> read_state_file(FileSystem& fs, const Path& folder);

/// The number that `name` spells after `prefix`, if it is in its shortest form and not negative.
std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view name);

struct Location {
  Path folder;
  /// Of the bundle.
  Path prefix;
  /// Whether troupe wrote it, so that `read_metadata(folder)` applies.
  bool has_metadata = false;
};

/// The checkpoints of a run or of a TensorFlow folder, or the one that a folder is. The newest is
/// last, as far as steps or a state file tell.
std::vector<Location> list_folder(FileSystem& fs, const Path& folder);

/// Resolves what a user typed: RUN (its newest checkpoint), RUN@best, RUN@N, a checkpoint's folder,
/// a TensorFlow folder with a state file, or a bundle's prefix or index.
/// Throws InputError, saying what there is instead.
Location locate(FileSystem& fs, const std::string& name);

}  // namespace troupe::checkpoint
