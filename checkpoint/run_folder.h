// The one writer of a run's folder. A checkpoint exists once it is renamed to RUN/checkpoint_N, and
// a folder of that name is always whole.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/metadata.h"
#include "checkpoint/retention.h"
#include "checkpoint/retry.h"
#include "checkpoint/save_attempt.h"
#include "core/error.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

/// Another job has taken the run over. This one can change nothing there, and should exit.
class ReplacedError : public Error {
 public:
  using Error::Error;
};

struct RunFolderOptions {
  /// How long a job that cannot be proven dead must be silent before it is replaced.
  /// A live job shows itself twice a second.
  std::chrono::milliseconds lease = std::chrono::seconds(30);
  Patience patience = kDefaultPatience;
  /// Receives sentences for the user: what is being waited for, spared, put back or set aside.
  /// Called on the thread of the operation.
  std::function<void(const std::string&)> notify;
};

/// Rank 0 holds one for the life of the job. Operations block on the disk and throw IoError or
/// ReplacedError, having lost nothing. Make one call at a time, except to the
/// const members and `publish`.
class RunFolder {
 public:
  /// Makes the folder if need be and takes it: shuts out dead jobs, reclaims their leftovers and
  /// completes an interrupted rewind. A thread of its own then shows that this job is alive.
  /// Throws InputError, naming the host and process, if another job is.
  RunFolder(FileSystem& fs, const Path& run, RunFolderOptions options = {});
  /// Gives the folder up.
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  /// This job's id, for `SaveAttempt::job`.
  [[nodiscard]] const std::string& job() const;
  /// Whether the job has been seen to be replaced, which takes about a second. Never blocks.
  [[nodiscard]] bool replaced() const;

  /// Like `replace_file` on RUN/`name`, but impossible for a job that was replaced.
  void publish(const std::string& name, std::string_view contents, bool owner_only = false);

  /// Merges the shards of one attempt, given by rank, and durably commits them as `metadata.step`.
  /// After a crash at any point a restart sees this checkpoint whole, or not at all. A step that
  /// already has a checkpoint keeps it. If this throws, the attempt is spent: make another.
  /// `committed` is called once the checkpoint is durable, before the workers' directories are
  /// deleted, which for thousands of them takes longer than all the rest.
  void commit(std::span<const ShardReceipt> receipts, const Metadata& metadata,
              bool delete_old_dirs = true, const std::function<void()>& committed = {});

  /// Frees the space of an attempt that failed or was abandoned, and of all before it. Never
  /// throws: what it cannot remove now goes later.
  void discard(const SaveAttempt& attempt);

  /// Removes what the policy does not keep, and returns what it did remove.
  RetentionPlan apply_retention(const RetentionPolicy& policy);

  /// Moves a checkpoint to RUN/set-aside/, where nothing deletes it, and returns its new path.
  Path set_aside(std::int64_t step, std::string_view reason);

  /// Sets all checkpoints after `step` aside, and makes the run skip `skip_batches` from there.
  /// Throws InputError if there is no such checkpoint, and DamageError if it is not whole.
  void rewind(std::int64_t step, std::int64_t skip_batches);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::checkpoint
