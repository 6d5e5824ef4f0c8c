// One rank's part of a save.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "checkpoint/copy_buffer.h"
#include "checkpoint/retry.h"
#include "checkpoint/save_attempt.h"
#include "checkpoint/state.h"
#include "core/error.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

class SaveCancelled : public Error {
 public:
  SaveCancelled() : Error("the save was abandoned") {}
};

/// Joins the thread that trains to the one that writes a shard. Make one for each save, before the
/// write is queued. Any thread may call anything.
class SaveProgress {
 public:
  /// Whether the state may change again: all of it is written or copied, or the save has failed or
  /// was cancelled. Waits up to `limit` for that.
  [[nodiscard]] bool wait_for_release(std::chrono::milliseconds limit);
  /// Abandons the save. The state is released on return, even if the disk hangs.
  void cancel();
  /// Rises for as long as the save gets anywhere.
  [[nodiscard]] std::int64_t bytes_written() const { return bytes_written_; }

  /// For the writer: runs `read` unless the save was cancelled, in which case it throws.
  void while_held(const std::function<void()>& read);
  void release();
  /// Throws SaveCancelled if the save was.
  void count_written(std::int64_t bytes);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool released_ = false;
  bool reading_ = false;
  std::atomic<bool> cancelled_ = false;
  std::atomic<std::int64_t> bytes_written_ = 0;
};

struct ShardRequest {
  Path run;
  SaveAttempt attempt;
  /// Rank 0 adds the object graph and the counters.
  int rank = 0;
  std::int64_t update_count = 0;
  StateLayout layout;
  /// May be none.
  std::vector<Piece> pieces;
  /// Fetches bytes at an address inside a piece. Leave it empty for host memory.
  std::function<void(std::span<std::byte> to, const void* from)> download;
  Patience patience = kDefaultPatience;
};

/// Writes the pieces as a bundle inside the job's folder and syncs it. Blocks on the disk, while
/// copying runs ahead of it as far as `buffer` allows.
///
/// Throws IoError or SaveCancelled, having tried to remove what it wrote. However it ends, the
/// state has been released.
ShardReceipt write_shard(FileSystem& fs, const ShardRequest& request, CopyBuffer& buffer,
                         SaveProgress& progress);

}  // namespace troupe::checkpoint
