#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "diagnostics/log.h"
#include "diagnostics/step_record.h"

namespace troupe::diagnostics {

/// The length of a step, averaged so that older steps fade.
class Pace {
 public:
  void add(double seconds);
  [[nodiscard]] std::int64_t steps_seen() const { return steps_seen_; }
  /// Needs a step.
  [[nodiscard]] double step_seconds() const { return recent_seconds_ / recent_steps_; }

 private:
  std::int64_t steps_seen_ = 0;
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
};

/// Shows loss, speed and time left: as a status on a terminal, and as a plain line now and then.
class Progress {
 public:
  /// The job ends at `last_step` of a run of `total_steps`.
  Progress(Log& log, std::int64_t last_step, std::int64_t total_steps)
      : log_(log), last_step_(last_step), total_steps_(total_steps) {}

  void add(std::span<const StepRecord> records);

 private:
  [[nodiscard]] bool deserves_line(const StepRecord& record) const;
  [[nodiscard]] std::string describe(const StepRecord& record) const;

  Log& log_;
  std::int64_t last_step_;
  std::int64_t total_steps_;
  Pace pace_;
  double seconds_since_line_ = 0;
};

/// As in "42s", "3m 07s", "5h 02m" or "12d 03h".
std::string format_duration(double seconds);

}  // namespace troupe::diagnostics
