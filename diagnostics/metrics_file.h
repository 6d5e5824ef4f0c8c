// RUN/metrics.jsonl: one JSON object a line, for each step in order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "diagnostics/append_file.h"
#include "diagnostics/step_record.h"

namespace troupe::diagnostics {

inline constexpr const char* kMetricsFileName = "metrics.jsonl";

/// Fails and recovers like AppendFile.
class MetricsFile {
 public:
  MetricsFile(FileSystem& fs, const Path& file) : file_(fs, file) {}

  void append(std::span<const StepRecord> records);
  void sync() { file_.sync(); }

 private:
  AppendFile file_;
};

/// Takes the lines after `step`'s off the end of `metrics`, a torn one too, and returns them.
/// A `score` is added to `step`'s line.
std::string rewind_metrics(std::string& metrics, std::int64_t step,
                           const std::optional<Score>& score = std::nullopt);

}  // namespace troupe::diagnostics
