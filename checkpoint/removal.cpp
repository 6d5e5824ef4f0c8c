#include "checkpoint/removal.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/bundle/index.h"
#include "checkpoint/catalog.h"
#include "checkpoint/metadata.h"
#include "checkpoint/names.h"
#include "core/error.h"
#include "core/printable.h"

namespace troupe::checkpoint {
namespace {

using Outcome = Removal::Outcome;

/// In a run's folder: the scratch folder of a removal that is no job's.
constexpr std::string_view kStrayPrefix = ".troupe-removing-";
// In a scratch folder: a whole checkpoint, some of a checkpoint's files, and what is past saving.
constexpr std::string_view kHeldPrefix = "held-";
constexpr std::string_view kHeldFilesPrefix = "files-";
constexpr std::string_view kGarbagePrefix = "garbage-";

std::string join(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

/// Whether troupe wrote the file; or, if there is no manifest to tell, TensorFlow or T5X.
bool belongs(FileSystem& fs, const Path& file, const std::optional<Manifest>& manifest) {
  const std::string name = file.filename();
  if (is_directory(fs, file)) return number_after(kWorkerPrefix, name) && fs.list(file).empty();
  if (name.starts_with(join(kPinFile, ".tmp-"))) return true;
  if (!manifest) {
    return name == kStateFile || name.starts_with(kDataStatePrefix) || is_bundle_file(name);
  }
  return name == kManifestFile || name == kDataStateFile || name == kRewindFile ||
         std::ranges::count(manifest->files, name) != 0 ||
         (name.starts_with(join(kBundleName, ".data-")) && is_bundle_file(name));
}

// A listing, because NFS may answer a second look for one name from its cache.
bool lists_pin(FileSystem& fs, const Path& folder) {
  return std::ranges::count(fs.list(folder), kPinFile) != 0;
}

Removal pinned(const Path& checkpoint) {
  return {Outcome::kPinned, fmt::format("kept {}: it is pinned", checkpoint.string())};
}

/// The same folder, if `path` ends in "/", "." or "..".
Path ending_in_its_name(const Path& path) {
  Path folder = path.has_filename() ? path : path.parent_path();
  if (folder.filename() != "." && folder.filename() != "..") return folder;
  folder = std::filesystem::weakly_canonical(std::filesystem::absolute(folder));
  return folder.has_filename() ? folder : folder.parent_path();
}

/// Runs one of Remover's operations with a scratch folder of its own.
Removal remove_alone(FileSystem& fs, const Path& checkpoint,
                     Removal (Remover::*operation)(const std::string&)) {
  const Path folder = ending_in_its_name(checkpoint);
  if (!exists(fs, folder)) return {Outcome::kMissing};
  const Path run = parent_of(folder);
  const Path scratch = run / join(kStrayPrefix, unique_suffix());
  Remover remover(fs, run, scratch, kDefaultPatience);
  fs.make_directory(scratch);
  try {
    fs.sync_directory(run);
    Removal removal = (remover.*operation)(folder.filename());
    fs.remove(scratch);
    return removal;
  } catch (const IoError&) {
    try_to([&] {
      remover.reclaim();
      fs.remove(scratch);
    });
    throw;
  }
}

}  // namespace

Remover::Remover(FileSystem& fs, Path run, Path scratch, Patience patience)
    : fs_(fs), run_(std::move(run)), scratch_(std::move(scratch)), patience_(patience) {}

Removal Remover::examine(const Path& folder, const std::string& name) const {
  const auto status = fs_.status(folder);
  if (!status) return {Outcome::kMissing};
  const std::string shown = run_ / name;
  if (status->is_link || status->kind != FileKind::kDirectory) {
    return {Outcome::kForeign, fmt::format("kept {}: it is a {}, not a checkpoint's folder", shown,
                                           status->is_link ? "link" : "file")};
  }
  const std::optional<Manifest> manifest = read_manifest_if_valid(fs_, folder);
  const std::vector<std::string> files = fs_.list(folder);
  if (std::ranges::count(files, kPinFile) != 0) return pinned(shown);
  for (const std::string& file : files) {
    if (!belongs(fs_, folder / file, manifest)) {
      return {Outcome::kForeign,
              fmt::format("kept {}: it holds '{}', which is not known to be part of a checkpoint",
                          shown, printable_line(file))};
    }
  }
  return {};
}

Removal Remover::remove(const std::string& name) {
  Removal removal = examine(run_ / name, name);
  if (removal.outcome != Outcome::kRemoved) return removal;
  const Path held = hold(name);
  removal = examine(held, name);
  if (removal.outcome == Outcome::kRemoved) {
    destroy(held);
  } else {
    put_back(held, run_ / name);
  }
  return removal;
}

Removal Remover::remove_data_state(const std::string& name) {
  const Path folder = run_ / name;
  if (!is_directory(fs_, folder)) return {Outcome::kMissing};
  if (lists_pin(fs_, folder)) return pinned(folder);
  const bool is_ours = exists(fs_, folder / kManifestFile);
  std::vector<std::string> files = fs_.list(folder);
  std::erase_if(files, [&](const std::string& file) {
    return !(is_ours ? file == kDataStateFile : file.starts_with(kDataStatePrefix)) ||
           is_directory(fs_, folder / file);
  });
  if (files.empty()) return {Outcome::kMissing};

  const Path held = scratch_ / join(kHeldFilesPrefix, name);
  fs_.make_directory(held);
  fs_.sync_directory(scratch_);
  for (const std::string& file : files) {
    rename_patiently(fs_, folder / file, held / file, patience_);
  }
  const bool spared = lists_pin(fs_, folder);
  if (spared) {
    for (const std::string& file : files) put_back(held / file, folder / file);
  }
  fs_.sync_directory(folder);
  destroy(held);
  return spared ? pinned(folder) : Removal{};
}

Path Remover::set_aside(const std::string& name) {
  const Path held = hold(name);
  const Path folder = run_ / kSetAsideFolder;
  make_directories(fs_, folder);
  fs_.sync_directory(run_);
  Path target = folder / name;
  for (int copy = 2; exists(fs_, target); ++copy)
    target = folder / fmt::format("{}.{}", name, copy);
  rename_patiently(fs_, held, target, patience_);
  fs_.sync_directory(folder);
  return target;
}

Path Remover::hold(const std::string& name) {
  const Path held = scratch_ / join(kHeldPrefix, name);
  rename_patiently(fs_, run_ / name, held, patience_);
  return held;
}

void Remover::put_back(const Path& held, const Path& home) {
  const Path target = exists(fs_, home) ? Path(home.string() + ".kept-" + unique_suffix()) : home;
  rename_patiently(fs_, held, target, patience_);
  fs_.sync_directory(parent_of(home));
}

void Remover::destroy(const Path& held) {
  // Durably under a name that is never put back, before the first of its files goes.
  const Path garbage = scratch_ / join(kGarbagePrefix, unique_suffix());
  rename_patiently(fs_, held, garbage, patience_);
  fs_.sync_directory(scratch_);
  fs_.sync_directory(run_);
  remove_tree(fs_, garbage);
}

std::vector<std::string> Remover::reclaim() {
  std::vector<std::string> restored;
  settle(scratch_, restored);
  return restored;
}

void Remover::settle(const Path& scratch, std::vector<std::string>& restored) {
  for (const std::string& entry : fs_.list(scratch)) {
    const Path path = scratch / entry;
    if (entry.starts_with(kHeldPrefix)) {
      restored.push_back(entry.substr(kHeldPrefix.size()));
      put_back(path, run_ / restored.back());
    } else if (entry.starts_with(kHeldFilesPrefix)) {
      const Path home = run_ / entry.substr(kHeldFilesPrefix.size());
      for (const std::string& file : fs_.list(path)) {
        if (exists(fs_, home)) put_back(path / file, home / file);
      }
      remove_tree(fs_, path);
    } else if (entry.starts_with(kJobPrefix) || entry.starts_with(kStrayPrefix)) {
      if (!fs_.status(path).value_or(FileStatus{}).is_link && is_directory(fs_, path)) {
        settle(path, restored);
      }
      // What its owner renamed out of it must be durable before it goes. A crash could otherwise
      // bring back a checkpoint's folder without its files.
      fs_.sync_directory(run_);
      remove_tree(fs_, path);
    } else if (entry.starts_with(kGarbagePrefix)) {
      fs_.sync_directory(scratch);
      remove_tree(fs_, path);
    }
  }
}

Removal remove_checkpoint(FileSystem& fs, const Path& checkpoint) {
  const Path run = parent_of(ending_in_its_name(checkpoint));
  const std::vector<std::int64_t> before = list_steps(fs, run);
  Removal removal = remove_alone(fs, checkpoint, &Remover::remove);
  const std::vector<std::int64_t> after = list_steps(fs, run);
  const Path state_file = run / kStateFile;
  if (after != before && exists(fs, state_file) &&
      read_file(fs, state_file) == state_file_text(before)) {
    if (after.empty()) {
      fs.remove(state_file);
    } else {
      replace_file(fs, state_file, state_file_text(after));
    }
  }
  return removal;
}

Removal remove_data_state(FileSystem& fs, const Path& checkpoint) {
  return remove_alone(fs, checkpoint, &Remover::remove_data_state);
}

void adopt_stray_removals(FileSystem& fs, const Path& run, const Path& scratch) {
  for (const std::string& name : fs.list(run)) {
    if (name.starts_with(kStrayPrefix)) fs.rename(run / name, scratch / name);
  }
}

}  // namespace troupe::checkpoint
