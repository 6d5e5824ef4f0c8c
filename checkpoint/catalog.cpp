#include "checkpoint/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "checkpoint/bundle/index.h"
#include "checkpoint/metadata.h"
#include "checkpoint/names.h"
#include "checkpoint/pins.h"
#include "checkpoint/text_proto.h"
#include "core/error.h"
#include "core/foreign_files.h"
#include "core/proto/tensorflow.pb.h"

namespace troupe::checkpoint {
namespace {

bool holds_bundle(FileSystem& fs, const Path& folder) {
  return exists(fs, folder / kManifestFile) || exists(fs, index_file(bundle_prefix(folder)));
}

Location at_prefix(FileSystem& fs, const Path& prefix) {
  const Path folder = parent_of(prefix);
  // Two signs, so that a checkpoint that has lost one of them is still known, as damaged.
  const bool is_ours = exists(fs, folder / kManifestFile) ||
                       (exists(fs, folder / kSettingsFile) && exists(fs, folder / kDataStateFile));
  return {folder, prefix, is_ours && prefix.filename() == kBundleName};
}

Location at_step(const Path& run, std::int64_t step) {
  const Path folder = checkpoint_folder(run, step);
  return {folder, bundle_prefix(folder), true};
}

/// TensorFlow often records absolute paths, which still lead to the original in a folder's copy.
/// One that leaves `folder` stands for the bundle of that name inside it.
std::optional<Path> prefix_inside(const Path& folder, const Path& listed) {
  const Path base = std::filesystem::absolute(folder).lexically_normal();
  for (const Path& path :
       {(base / listed).lexically_normal().lexically_relative(base), listed.filename()}) {
    if (stays_inside(path)) return folder / path;
  }
  return std::nullopt;
}

Location locate_in_folder(FileSystem& fs, const Path& folder) {
  const std::vector<Location> found = list_folder(fs, folder);
  if (found.empty()) throw InputError(folder.string() + " holds no checkpoint");
  const std::vector<Path> listed = read_state_file(fs, folder);
  if (found.size() > 1 && !found.back().has_metadata &&
      (listed.empty() || listed.back() != found.back().prefix)) {
    throw InputError(fmt::format("{} holds several bundles; name one, such as {}", folder.string(),
                                 found.back().prefix.string()));
  }
  return found.back();
}

Location locate_in_run(FileSystem& fs, const Path& run, const std::string& choice) {
  if (choice == "best") {
    const std::vector<std::int64_t> ranking = best_first(list_saved(fs, run));
    if (!ranking.empty()) return at_step(run, ranking.front());
    throw InputError(fmt::format("no checkpoint of {} has an evaluation loss, so none is the best",
                                 run.string()));
  }
  const std::vector<std::int64_t> steps = list_steps(fs, run);
  const auto step = number_after("", choice);
  if (step && std::ranges::count(steps, *step) != 0) return at_step(run, *step);
  if (steps.empty()) throw InputError(run.string() + " holds no checkpoint");
  if (choice == "latest") return at_step(run, steps.back());
  throw InputError(fmt::format("{} has no checkpoint '{}'; it has the steps {}, best and latest",
                               run.string(), choice, fmt::join(steps, ", ")));
}

}  // namespace

std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  std::int64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  if (number < 0 || std::to_string(number) != name) return std::nullopt;
  return number;
}

Path checkpoint_folder(const Path& run, std::int64_t step) {
  return run / fmt::format("{}{}", kCheckpointPrefix, step);
}

Path bundle_prefix(const Path& checkpoint) { return checkpoint / kBundleName; }

std::vector<std::int64_t> list_named_steps(FileSystem& fs, const Path& run) {
  if (!is_directory(fs, run)) return {};
  std::vector<std::int64_t> steps;
  for (const std::string& name : fs.list(run)) {
    if (const auto step = number_after(kCheckpointPrefix, name)) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::vector<std::int64_t> list_steps(FileSystem& fs, const Path& run) {
  std::vector<std::int64_t> steps = list_named_steps(fs, run);
  std::erase_if(steps,
                [&](std::int64_t step) { return !holds_bundle(fs, checkpoint_folder(run, step)); });
  return steps;
}

std::vector<SavedStep> list_saved(FileSystem& fs, const Path& run) {
  std::vector<SavedStep> saved;
  for (const std::int64_t step : list_steps(fs, run)) {
    const Path folder = checkpoint_folder(run, step);
    const auto manifest = read_manifest_if_valid(fs, folder);
    if (!manifest || manifest->metadata.step != step) continue;
    const Metadata& metadata = manifest->metadata;
    saved.push_back({step, metadata.score, is_pinned(fs, folder),
                     exists(fs, folder / kDataStateFile), metadata.eval_examples, metadata.metric});
  }
  return saved;
}

void check_can_hold_run(FileSystem& fs, const Path& run) {
  if (exists(fs, run) && !is_directory(fs, run)) {
    throw InputError(fmt::format("run.dir: {} is a file, not a folder", run.string()));
  }
  if (holds_bundle(fs, run)) {
    throw InputError(fmt::format(
        "run.dir: {} is a checkpoint, not a run. To go on from it in a new folder, give it as "
        "run.branch_from; to take its own run back to it, use troupe ckpt rewind",
        run.string()));
  }
}

void check_name_fits_step(const Path& folder, std::int64_t step) {
  const Path name = (folder / "").parent_path().filename();
  if (number_after(kCheckpointPrefix, name.string()).value_or(step) == step) return;
  throw InputError(
      fmt::format("{} is the wrong name for a checkpoint of step {}, as a run goes by "
                  "these numbers; give it a name of another form",
                  folder.string(), step));
}

std::string state_file_text(const std::vector<std::int64_t>& steps) {
  proto::CheckpointState state;
  for (const std::int64_t step : steps) {
    state.set_model_checkpoint_path(bundle_prefix(checkpoint_folder("", step)).string());
    state.add_all_model_checkpoint_paths(state.model_checkpoint_path());
  }
  return to_text(state);
}

std::vector<Path> read_state_file(FileSystem& fs, const Path& folder) {
  constexpr std::int64_t kLargest = 16 << 20;  // T5X keeps a whole model under the same name.
  const auto status = fs.status(folder / kStateFile);
  proto::CheckpointState state;
  if (!status || status->kind != FileKind::kFile || status->size > kLargest ||
      !parse_text(read_file(fs, folder / kStateFile), state) ||
      state.model_checkpoint_path().empty()) {
    return {};
  }
  std::vector<Path> prefixes;
  const auto add = [&](const std::string& path) {
    if (const auto prefix = prefix_inside(folder, path)) prefixes.push_back(*prefix);
  };
  for (const std::string& path : state.all_model_checkpoint_paths()) {
    if (path != state.model_checkpoint_path()) add(path);
  }
  add(state.model_checkpoint_path());
  return prefixes;
}

std::vector<Location> list_folder(FileSystem& fs, const Path& folder) {
  if (const Location own = at_prefix(fs, bundle_prefix(folder)); own.has_metadata) return {own};
  std::vector<Location> found;
  for (const std::int64_t step : list_steps(fs, folder)) found.push_back(at_step(folder, step));
  if (!found.empty()) return found;

  const std::vector<Path> listed = read_state_file(fs, folder);
  for (const Path name : fs.list(folder)) {
    const Path prefix = folder / name.stem();
    if (name.extension() == ".index" && std::ranges::count(listed, prefix) == 0) {
      found.push_back(at_prefix(fs, prefix));
    }
  }
  for (const Path& prefix : listed) {
    if (exists(fs, index_file(prefix))) found.push_back(at_prefix(fs, prefix));
  }
  return found;
}

Location locate(FileSystem& fs, const std::string& name) {
  const Path path = name;
  if (exists(fs, index_file(path))) return at_prefix(fs, path);
  if (is_directory(fs, path)) return locate_in_folder(fs, path);
  if (is_bundle_file(name) && exists(fs, index_file(Path(path).replace_extension()))) {
    return at_prefix(fs, Path(path).replace_extension());
  }
  const std::size_t at = name.rfind('@');
  if (at != std::string::npos && is_directory(fs, name.substr(0, at))) {
    return locate_in_run(fs, name.substr(0, at), name.substr(at + 1));
  }
  throw InputError(fmt::format("there is no run, checkpoint or bundle called '{}'", name));
}

}  // namespace troupe::checkpoint
