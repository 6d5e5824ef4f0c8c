// The `troupe ckpt` commands that change files.
#include <fmt/core.h>

#include <memory>

#include "checkpoint/average.h"
#include "checkpoint/bundle/index.h"
#include "checkpoint/bundle/merge.h"
#include "checkpoint/names.h"
#include "checkpoint/pins.h"
#include "checkpoint/removal.h"
#include "checkpoint/run_folder.h"
#include "diagnostics/log.h"
#include "launcher/ckpt.h"
#include "training/journal.h"

namespace troupe::launcher {
namespace {

namespace ck = checkpoint;
using Outcome = ck::Removal::Outcome;

constexpr const char* kFolderHelp = "A checkpoint's folder, RUN@best or RUN@N";

struct Arguments {
  std::string target;
  std::vector<std::string> inputs;
  std::string text = "1";
  std::int64_t step = 0;
  std::int64_t skip_batches = 0;
  bool keep_old_dirs = false;
  bool allow_missing = false;
  bool dataset_only = false;
};

FileSystem& disk() { return local_file_system(); }

bool is_run(const Path& folder) {
  return !ck::list_steps(disk(), folder).empty() ||
         (exists(disk(), folder / ck::kSettingsFile) &&
          !exists(disk(), ck::index_file(ck::bundle_prefix(folder))));
}

/// Any folder can be pinned, but a run stands for its newest checkpoint.
Path folder_to_pin(const std::string& name) {
  if (is_directory(disk(), name) && !is_run(name)) return name;
  return ck::locate(disk(), name).folder;
}

Path input_prefix(const std::string& name) {
  if (!exists(disk(), name) || exists(disk(), ck::index_file(name))) return name;
  if (is_directory(disk(), name) && ck::list_folder(disk(), name).empty()) {
    return ck::bundle_prefix(name);  // A worker that wrote nothing, for the merge to judge.
  }
  return ck::locate(disk(), name).prefix;
}

Report merge(const Arguments& arguments) {
  std::vector<Path> inputs;
  Report report{{{"prefix", arguments.target}, {"missing", Json::array()}}};
  for (const std::string& name : arguments.inputs) {
    const Path& prefix = inputs.emplace_back(input_prefix(name));
    const Path folder = parent_of(prefix);
    if (ck::is_pinned(disk(), folder) || exists(disk(), folder / ck::kManifestFile)) {
      throw InputError(
          fmt::format("merging removes its inputs, and {} is {}", folder.string(),
                      ck::is_pinned(disk(), folder) ? "pinned" : "a run's checkpoint"));
    }
    if (exists(disk(), ck::index_file(prefix))) continue;
    report.json["missing"].push_back(name);
    report.lines.push_back(fmt::format("skipped {}, which is missing", name));
  }
  ck::merge_bundles(
      disk(), inputs, arguments.target,
      {.delete_old_dirs = !arguments.keep_old_dirs, .allow_missing = arguments.allow_missing});
  const std::size_t merged = inputs.size() - report.lines.size();
  report.json["merged"] = merged;
  report.lines.push_back(fmt::format("merged {} bundles into {}", merged, arguments.target));
  return report;
}

Report pin(const Arguments& arguments) {
  const Path folder = folder_to_pin(arguments.target);
  ck::pin(disk(), folder, arguments.text);
  return {{{"path", folder.string()}, {"pinned", true}}, {"pinned " + folder.string()}};
}

Report unpin(const Arguments& arguments) {
  std::string folder = arguments.target;
  bool was_pinned = false;
  try {
    folder = folder_to_pin(folder);
    was_pinned = ck::unpin(disk(), folder);
  } catch (const InputError& missing) {
    diagnostics::log().warning(missing.what());
  }
  return {{{"path", folder}, {"pinned", false}, {"was_pinned", was_pinned}},
          {was_pinned ? "unpinned " + folder : folder + " was not pinned"}};
}

/// The folder of exactly one checkpoint, which the user has named as such.
Path folder_to_remove(const std::string& name) {
  if (!is_directory(disk(), name)) {
    const ck::Location location = ck::locate(disk(), name);
    if (location.has_metadata) return location.folder;
    throw InputError(name + " is a bundle, and rm takes a checkpoint's folder");
  }
  if (is_run(name)) {
    throw InputError(fmt::format("{0} is a run; name one of its checkpoints, as in {0}@N", name));
  }
  if (ck::list_folder(disk(), name).size() > 1) {
    throw InputError(name + " holds several checkpoints, and rm takes the folder of one");
  }
  return name;
}

Report remove(const Arguments& arguments) {
  const std::string folder = folder_to_remove(arguments.target);
  const ck::Removal removal = arguments.dataset_only ? ck::remove_data_state(disk(), folder)
                                                     : ck::remove_checkpoint(disk(), folder);
  if (removal.outcome == Outcome::kForeign) throw InputError(removal.explanation);
  const std::string what = (arguments.dataset_only ? "the train_ds files of " : "") + folder;
  std::string line = removal.explanation;
  if (removal.outcome == Outcome::kRemoved) line = "removed " + what;
  if (removal.outcome == Outcome::kMissing) line = "already gone: " + what;
  return {{{"path", folder},
           {"removed", removal.outcome == Outcome::kRemoved},
           {"pinned", removal.outcome == Outcome::kPinned}},
          {line}};
}

Report rewind(const Arguments& arguments) {
  // Also keeps a mistyped name from being made into a run's folder.
  if (!is_run(arguments.target)) throw InputError(arguments.target + " is not a run's folder");
  ck::RunFolder folder(disk(), arguments.target, {.notify = [](const std::string& notice) {
                         diagnostics::log().warning(notice);
                       }});
  std::vector<std::int64_t> later = ck::list_steps(disk(), arguments.target);
  std::erase_if(later, [&](std::int64_t step) { return step <= arguments.step; });
  folder.rewind(arguments.step, arguments.skip_batches);
  training::add_to_journal(disk(), arguments.target, {.event = "rewind", .step = arguments.step});
  return {
      {{"step", arguments.step}, {"skip_batches", arguments.skip_batches}, {"set_aside", later}},
      {fmt::format("{} will resume from step {}{}", arguments.target, arguments.step,
                   arguments.skip_batches == 0
                       ? ""
                       : fmt::format(", skipping {} batches", arguments.skip_batches))}};
}

Report average(const Arguments& arguments) {
  std::vector<ck::Location> inputs;
  inputs.reserve(arguments.inputs.size());
  for (const std::string& name : arguments.inputs) inputs.push_back(ck::locate(disk(), name));
  const std::int64_t tensors = ck::average(disk(), inputs, arguments.target);
  return {{{"path", arguments.target}, {"inputs", inputs.size()}, {"averaged", tensors}},
          {fmt::format("averaged {} tensors of {} checkpoints into {}", tensors, inputs.size(),
                       arguments.target)}};
}

}  // namespace

Report pin_checkpoint(const std::string& name, const std::string& text) {
  return pin({.target = name, .text = text});
}

Report unpin_checkpoint(const std::string& name) { return unpin({.target = name}); }

Report remove_checkpoint(const std::string& name) { return remove(Arguments{.target = name}); }

void add_ckpt_writers(Command& ckpt) {
  const auto given = std::make_shared<Arguments>();
  reports(ckpt.subcommand("merge", "Join bundles into one without copying, and remove them.")
              .required("--to", &given->target, "The merged bundle's prefix, such as merged/ckpt")
              .required("INPUT", &given->inputs, "The bundles' prefixes")
              .flag("--keep-old-dirs", &given->keep_old_dirs, "Keep the inputs' emptied folders")
              .flag("--allow-missing", &given->allow_missing, "Skip inputs that do not exist"),
          [given] { return merge(*given); });
  reports(ckpt.subcommand("pin", "Keep a checkpoint from being removed.")
              .required("DIR", &given->target, kFolderHelp)
              .optional("TEXT", &given->text, "What to write in its PINNED file"),
          [given] { return pin(*given); });
  reports(ckpt.subcommand("unpin", "Take a checkpoint's pin away, if it has one.")
              .required("DIR", &given->target, kFolderHelp),
          [given] { return unpin(*given); });
  reports(ckpt.subcommand("rm", "Remove a checkpoint, unless it is pinned.")
              .required("DIR", &given->target, kFolderHelp)
              .flag("--dataset-only", &given->dataset_only, "Remove only its train_ds files"),
          [given] { return remove(*given); });
  reports(ckpt.subcommand("rewind", "Make a stopped run resume from an earlier checkpoint.")
              .required("RUN", &given->target, "The run; later checkpoints move to RUN/set-aside")
              .required("STEP", &given->step, "The step of one of its checkpoints")
              .optional("--skip-batches", &given->skip_batches, "Batches to leave out from there"),
          [given] { return rewind(*given); });
  reports(
      ckpt.subcommand("average", "Write the mean of several checkpoints' weights.")
          .required("--to", &given->target, "A new folder")
          .required("CKPT", &given->inputs, "Checkpoints; all but the weights is the last one's"),
      [given] { return average(*given); });
}

}  // namespace troupe::launcher
