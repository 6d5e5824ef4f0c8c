#include "checkpoint/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>
#include <thread>

#include "checkpoint/bundle/index.h"
#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/thread_team.h"
#include "checkpoint/catalog.h"
#include "checkpoint/job_lock.h"
#include "checkpoint/names.h"
#include "checkpoint/removal.h"
#include "core/checksum.h"

namespace troupe::checkpoint {
namespace {

constexpr std::string_view kDraftPrefix = "draft-";
constexpr std::string_view kMergedFolder = "merged";

std::string name_of_step(std::int64_t step) { return checkpoint_folder("", step); }

/// Before anything is touched: a newer troupe may have left work there that this one would misread.
void check_not_newer(FileSystem& fs, const Path& run) {
  const std::vector<std::int64_t> steps = list_steps(fs, run);
  if (steps.empty()) return;
  try {
    std::ignore = read_manifest(fs, checkpoint_folder(run, steps.back()));
  } catch (const InputError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): restoring meets it again
  }
}

Path made(FileSystem& fs, const Path& run) {
  check_can_hold_run(fs, run);
  check_not_newer(fs, run);
  make_directories(fs, run);
  return run;
}

RunFolderOptions with_notify(RunFolderOptions options) {
  if (!options.notify) options.notify = [](const std::string&) {};
  return options;
}

}  // namespace

struct RunFolder::Parts {
  Parts(FileSystem& file_system, const Path& folder, RunFolderOptions given)
      : fs(file_system),
        run(made(fs, folder)),
        options(with_notify(std::move(given))),
        lock(fs, run, options.lease, options.notify),
        remover(fs, run, lock.folder(), options.patience) {}

  ~Parts() {
    // Whatever stays keeps the job's folder in place, for the next job to reclaim.
    try_to([&] {
      remover.reclaim();
      discard_up_to(std::numeric_limits<std::int64_t>::max());
      for (const std::string& name : fs.list(lock.folder())) {
        if (name.starts_with(kDraftPrefix)) fs.remove(lock.folder() / name);
      }
    });
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  void check_not_replaced() const {
    if (exists(fs, lock.folder())) return;
    throw ReplacedError(fmt::format("another job has taken over {}", run.string()));
  }

  /// Tells an error that comes of being replaced from any other.
  template <class Operation>
  auto as_owner(const Operation& operation) const {
    check_not_replaced();
    try {
      return operation();
    } catch (const IoError&) {
      check_not_replaced();
      throw;
    }
  }

  void publish(const Path& target, std::string_view contents, bool owner_only = false) const {
    const Path draft = lock.folder() / (std::string(kDraftPrefix) + unique_suffix());
    try {
      write_file(fs, draft, contents, owner_only);
      rename_patiently(fs, draft, target, options.patience);
    } catch (const IoError&) {
      try_to([&] { fs.remove(draft); });
      throw;
    }
    fs.sync_directory(parent_of(target));
  }

  [[nodiscard]] bool is_own_state_file() const {
    std::vector<std::int64_t> steps;
    for (const Path& prefix : read_state_file(fs, run)) {
      steps.push_back(
          number_after(kCheckpointPrefix, prefix.parent_path().filename().string()).value_or(0));
    }
    return !steps.empty() && read_file(fs, run / kStateFile) == state_file_text(steps);
  }

  /// Only TensorFlow reads the state file, so failing to write it fails nothing else.
  void update_state_file() const {
    try {
      const std::vector<std::int64_t> steps = list_steps(fs, run);
      if (steps.empty()) return;
      const Path file = run / kStateFile;
      const std::string text = state_file_text(steps);
      if (exists(fs, file) && read_file(fs, file) == text) return;
      if (exists(fs, file) && !is_own_state_file()) {
        const Path kept = file.string() + ".kept-" + unique_suffix();
        rename_patiently(fs, file, kept, options.patience);
        options.notify(fmt::format("moved {}, which troupe did not write, to {}", file.string(),
                                   kept.string()));
      }
      publish(file, text);
    } catch (const IoError& error) {
      options.notify(fmt::format("TensorFlow's state file is out of date: {}", error.what()));
    }
  }

  void reclaim() {
    for (const std::string& name : remover.reclaim()) {
      options.notify(
          fmt::format("put back {}, whose removal was interrupted", (run / name).string()));
    }
  }

  void discard_up_to(std::int64_t last) const {
    for (const std::string& name : fs.list(lock.folder())) {
      const auto number = number_after(kSavePrefix, name);
      if (!number || *number > last) continue;
      const Path save = lock.folder() / name;
      const std::vector<std::string> workers = fs.list(save);
      for_each_shard(workers.size(), [&](std::size_t at) { remove_tree(fs, save / workers[at]); });
      remove_tree(fs, save);
    }
  }

  /// Returns the shard's prefix once this host sees all of it.
  [[nodiscard]] Path await_shard(const ShardReceipt& receipt) const {
    Path prefix = worker_folder(run, receipt.attempt, receipt.rank) / kBundleName;
    await_arrival(options.patience, index_file(prefix), [&] {
      check_not_replaced();
      const auto data = fs.status(data_file(prefix, 0, 1));
      return data && data->size == receipt.bytes && exists(fs, index_file(prefix)) &&
             crc32c(read_file(fs, index_file(prefix))) == receipt.index_crc;
    });
    return prefix;
  }

  void commit(std::span<const ShardReceipt> receipts, const Metadata& metadata,
              bool delete_old_dirs) {
    const Path target = checkpoint_folder(run, metadata.step);
    // A paused job may save a step again, and an attempt that seemed to fail may have come through.
    if (!own_steps.contains(metadata.step) || !read_manifest_if_valid(fs, target)) {
      std::vector<Path> shards(receipts.size());
      for_each_shard(shards.size(),
                     [&](std::size_t at) { shards[at] = await_shard(receipts[at]); });
      // A folder beside the workers' becomes the checkpoint, unless theirs are to stay in it.
      Path folder = save_folder(run, receipts.front().attempt);
      if (delete_old_dirs) {
        folder /= kMergedFolder;
        retry(options.patience, [&] { fs.make_directory(folder); });
      }
      merge_bundles(fs, shards, bundle_prefix(folder),
                    {.keep_inputs = delete_old_dirs,
                     .delete_old_dirs = false,
                     .make_folder = false,
                     .require_whole = true,
                     .patience = options.patience});
      write_metadata(fs, folder, metadata);
      if (exists(fs, target)) set_aside(metadata.step, "this job did not write it");
      own_steps.insert(metadata.step);
      rename_patiently(fs, folder, target, options.patience);
    }
    fs.sync_directory(run);
    update_state_file();
  }

  /// Keeps in `steps` those that were removed.
  void remove_each(std::vector<std::int64_t>& steps,
                   Removal (Remover::*operation)(const std::string&)) {
    std::erase_if(steps, [&](std::int64_t step) {
      const Removal removal = (remover.*operation)(name_of_step(step));
      if (!removal.explanation.empty() && explained.insert(removal.explanation).second) {
        options.notify(removal.explanation);
      }
      return removal.outcome != Removal::Outcome::kRemoved;
    });
  }

  Path set_aside(std::int64_t step, std::string_view reason) {
    Path target = remover.set_aside(name_of_step(step));
    options.notify(fmt::format("moved {} to {}: {}", checkpoint_folder(run, step).string(),
                               target.string(), reason));
    return target;
  }

  /// Does what the pending file asks. The file goes last, so a crash at any point repeats this.
  void complete_rewind() {
    const Path pending = run / kPendingRewindFile;
    const Rewind rewind = read_rewind(fs, pending);
    const Path target = checkpoint_folder(run, rewind.step);
    if (exists(fs, target)) {
      for (const std::int64_t step : list_steps(fs, run)) {
        if (step > rewind.step) set_aside(step, fmt::format("rewinding to step {}", rewind.step));
      }
      publish(target / kRewindFile, encode_rewind(rewind));
    } else {
      options.notify(fmt::format("dropped an unfinished rewind: {} is gone", target.string()));
    }
    const Path done = lock.folder() / (std::string(kDraftPrefix) + unique_suffix());
    rename_patiently(fs, pending, done, options.patience);
    fs.sync_directory(run);
    fs.remove(done);
  }

  FileSystem& fs;
  Path run;
  RunFolderOptions options;
  JobLock lock;
  Remover remover;
  /// Of the checkpoints that the job found or has committed.
  std::set<std::int64_t> own_steps;
  /// So that each is said once, not after every save.
  std::set<std::string> explained;
};

RunFolder::RunFolder(FileSystem& fs, const Path& run, RunFolderOptions options)
    : parts_(std::make_unique<Parts>(fs, run, std::move(options))) {
  parts_->as_owner([&] {
    adopt_stray_removals(fs, run, parts_->lock.folder());
    parts_->reclaim();
    if (exists(fs, run / kPendingRewindFile)) parts_->complete_rewind();
    parts_->update_state_file();
    for (const SavedStep& saved : list_saved(fs, run)) parts_->own_steps.insert(saved.step);
  });
}

RunFolder::~RunFolder() = default;

const std::string& RunFolder::job() const { return parts_->lock.id(); }

bool RunFolder::replaced() const { return parts_->lock.replaced(); }

void RunFolder::publish(const std::string& name, std::string_view contents, bool owner_only) {
  parts_->as_owner([&] { parts_->publish(parts_->run / name, contents, owner_only); });
}

void RunFolder::commit(std::span<const ShardReceipt> receipts, const Metadata& metadata,
                       bool delete_old_dirs, const std::function<void()>& committed) {
  int rank = 0;
  const auto is_next = [&](const ShardReceipt& receipt) {
    return receipt.rank == rank++ &&
           receipt.attempt == SaveAttempt{job(), metadata.step, receipts.front().attempt.number};
  };
  if (receipts.empty() || !std::ranges::all_of(receipts, is_next)) {
    throw Error(fmt::format("the receipts for step {} are not one attempt's, one from each rank",
                            metadata.step));
  }
  parts_->as_owner([&] { parts_->commit(receipts, metadata, delete_old_dirs); });
  if (committed) committed();
  discard(receipts.front().attempt);
}

void RunFolder::discard(const SaveAttempt& attempt) {
  try_to([&] { parts_->discard_up_to(attempt.number); });
}

RetentionPlan RunFolder::apply_retention(const RetentionPolicy& policy) {
  return parts_->as_owner([&] {
    parts_->reclaim();
    RetentionPlan plan = plan_retention(list_saved(parts_->fs, parts_->run), policy);
    parts_->remove_each(plan.remove, &Remover::remove);
    parts_->remove_each(plan.remove_data_state, &Remover::remove_data_state);
    parts_->update_state_file();
    return plan;
  });
}

Path RunFolder::set_aside(std::int64_t step, std::string_view reason) {
  return parts_->as_owner([&] {
    Path target = parts_->set_aside(step, reason);
    parts_->update_state_file();
    return target;
  });
}

void RunFolder::rewind(std::int64_t step, std::int64_t skip_batches) {
  // Far beyond any run, and far from overflowing a position counted in examples.
  constexpr std::int64_t kMostBatches = 1'000'000'000;
  if (skip_batches < 0 || skip_batches > kMostBatches) {
    throw InputError(fmt::format("the batches to skip must be from 0 to {}", kMostBatches));
  }
  parts_->as_owner([&] {
    const std::vector<std::int64_t> steps = list_steps(parts_->fs, parts_->run);
    if (std::ranges::count(steps, step) == 0) {
      throw InputError(
          fmt::format("{} has no checkpoint of step {}; it has {}", parts_->run.string(), step,
                      steps.empty() ? "none" : fmt::to_string(fmt::join(steps, ", "))));
    }
    verify_checkpoint(parts_->fs, checkpoint_folder(parts_->run, step),
                      static_cast<int>(std::thread::hardware_concurrency()));
    parts_->publish(parts_->run / kPendingRewindFile, encode_rewind({step, skip_batches}));
    parts_->complete_rewind();
    parts_->update_state_file();
  });
}

}  // namespace troupe::checkpoint
