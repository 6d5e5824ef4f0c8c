// A small model whose every value tells its step and place, and the calls that a job makes with it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/restore.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/shard.h"

namespace troupe::checkpoint {

using Steps = std::vector<std::int64_t>;

/// Odd sizes, a tied weight, a dot in a name, and a variable with fewer rows than there are ranks.
StateLayout sample_layout(std::int64_t embedding_rows = 11);

/// The rows that one rank owns.
class RankState {
 public:
  RankState(const StateLayout& layout, std::int64_t step, int rank = 0, int ranks = 1);
  RankState(const RankState&) = delete;
  RankState& operator=(const RankState&) = delete;

  void set_step(std::int64_t step);
  [[nodiscard]] bool holds_step(std::int64_t step) const;

  [[nodiscard]] ShardRequest save_request(const Path& run, const SaveAttempt& attempt) const;
  [[nodiscard]] RestoreRequest restore_request(const Path& checkpoint) const;

 private:
  [[nodiscard]] std::vector<float> values_at(std::int64_t step, const Piece& piece) const;

  StateLayout layout_;
  int rank_;
  std::vector<Piece> pieces_;
  std::vector<std::vector<float>> values_;
};

Metadata sample_metadata(std::int64_t step, std::optional<double> eval_loss = {});

/// A job on the folder "run". It waits for no dead job, and retries only with `patience`.
class SampleJob {
 public:
  explicit SampleJob(FileSystem& fs, Patience patience = {}, Path run = "run");

  std::vector<ShardReceipt> write_shards(std::int64_t step, int ranks = 2);
  void save(std::int64_t step, std::optional<double> eval_loss = {});

  std::vector<std::string> notices;
  RunFolder folder;

 private:
  FileSystem& fs_;
  Path run_;
  Patience patience_;
  std::int64_t attempts_ = 0;
};

/// Restores the checkpoint as a resume would, and throws unless it holds exactly its step.
void check_resumable(FileSystem& fs, std::int64_t step, const Path& run = "run");

/// The contents of every file below `directory` by path, with "/" for a folder. No heartbeats.
std::map<std::string, std::string> tree_of(FileSystem& fs, const Path& directory);

/// The message of the `Kind` that `action` throws, or "nothing was thrown".
template <class Kind>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace troupe::checkpoint
