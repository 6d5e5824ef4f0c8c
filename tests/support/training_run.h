// A small training run for tests, and ways to look at what it left.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/host_tensor.h"
#include "tests/support/process.h"

namespace troupe {

/// Made-up sentences from which a model can learn something.
std::string sample_text(std::size_t bytes, std::uint64_t seed = 1);

/// A model whose step takes about a millisecond on one CPU thread. 7 sequences of 16 tokens make a
/// batch that no number of ranks divides.
Arguments small_settings();

/// The numbers of each line of a run's metrics.jsonl, by name.
using Metrics = std::vector<std::map<std::string, double>>;
Metrics read_metrics(FileSystem& fs, const Path& run);
/// Without the fields that depend on the clock.
Metrics untimed(Metrics metrics);
/// Of the lines that have `field`.
std::vector<double> column(const Metrics& metrics, const std::string& field);

/// Every tensor of a checkpoint, read with its checksums verified.
using State = std::map<std::string, HostTensor>;
State read_state(FileSystem& fs, const Path& run, std::int64_t step);
/// The names of the tensors that are not the same bit for bit.
std::vector<std::string> differences(const State& first, const State& second);

/// A run folder of its own, beside a text to train on, with `small_settings`.
class TrainingRun {
 public:
  /// `settings` apply to every launch.
  explicit TrainingRun(const Arguments& settings = {});

  /// `troupe train` with this run's settings, and then `settings`.
  [[nodiscard]] Arguments command(const Arguments& settings = {}, int ranks = kAlone) const;
  [[nodiscard]] Outcome try_train(const Arguments& settings = {}, int ranks = kAlone) const;
  /// Throws Error, with the output, unless it exits 0.
  Outcome train(const Arguments& settings = {}, int ranks = kAlone) const;

  [[nodiscard]] Path dir() const { return files / "run"; }
  [[nodiscard]] Path checkpoint(std::int64_t step) const;
  /// Of the checkpoints, rising.
  [[nodiscard]] std::vector<std::int64_t> steps() const;
  /// 0 if there is no checkpoint.
  [[nodiscard]] std::int64_t newest_step() const;
  [[nodiscard]] Metrics metrics() const { return read_metrics(local_file_system(), dir()); }
  [[nodiscard]] State state(std::int64_t step) const {
    return read_state(local_file_system(), dir(), step);
  }

  /// Holds the run's folder and its text, and has room for more.
  const ScratchDir files;
  const std::string text_file = files.write("book.txt", sample_text(20'000));

 private:
  Arguments settings_;
};

}  // namespace troupe
