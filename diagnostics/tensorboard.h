// RUN/events.out.tfevents.*: the metrics for TensorBoard, in a file for each job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "diagnostics/append_file.h"
#include "diagnostics/step_record.h"

namespace troupe::diagnostics {

/// Creates or replaces a file of the run's folder, all at once.
using Publish = std::function<void(const std::string& name, std::string_view contents)>;

/// Prepares the run's event files for a job that goes on after `step`, and returns that job's own.
///
/// Later steps are taken out of the earlier jobs' files, and the new file tells a TensorBoard that
/// has already read them to forget them. A `score` is added to `step` unless it has one. Event
/// files that troupe did not write are left alone.
Path begin_events(FileSystem& fs, const Path& run, std::int64_t step, std::optional<Score> score,
                  const Publish& publish);

/// Fails and recovers like AppendFile.
class EventFile {
 public:
  EventFile(FileSystem& fs, const Path& file) : file_(fs, file) {}

  void append(std::span<const StepRecord> records);
  /// The time from the start of the save to its commit.
  void append_save(std::int64_t step, double seconds);
  void sync() { file_.sync(); }

 private:
  AppendFile file_;
};

}  // namespace troupe::diagnostics
