// RUN/metrics.jsonl: one JSON object a line, for each step in order.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/file_system.h"
#include "diagnostics/step_record.h"

namespace troupe::diagnostics {

inline constexpr const char* kMetricsFileName = "metrics.jsonl";

/// Appends through one open file, so that it cannot touch a file that has taken over the name.
class MetricsFile {
 public:
  MetricsFile(FileSystem& fs, const Path& file);

  /// Throws IoError. The lines are then kept, and the next call writes each of them once.
  void append(std::span<const StepRecord> records);
  /// Makes all lines so far durable. Throws IoError.
  void sync();

 private:
  std::unique_ptr<WritableFile> file_;
  std::int64_t whole_bytes_;
  bool torn_ = false;
  std::string unwritten_;
};

/// Takes the lines after `step`'s off the end of `metrics`, a torn one too, and returns them.
/// An `eval_loss` is added to `step`'s line.
std::string rewind_metrics(std::string& metrics, std::int64_t step,
                           std::optional<double> eval_loss = std::nullopt);

}  // namespace troupe::diagnostics
