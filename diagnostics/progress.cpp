#include "diagnostics/progress.h"

#include <fmt/format.h>

#include <cmath>

#include "diagnostics/score_text.h"

namespace troupe::diagnostics {
namespace {

constexpr double kPaceMemorySeconds = 30;
constexpr double kSecondsBetweenLines = 5;
/// The status already shows each step, so lines are for the log file and for scrolling back.
constexpr double kSecondsBetweenLinesOnTerminal = 60;

}  // namespace

void Progress::add(std::span<const StepRecord> records) {
  for (const StepRecord& record : records) {
    pace_.add(record.step_ms / 1000);
    seconds_since_line_ += record.step_ms / 1000;
    if (!deserves_line(record)) continue;
    log_.info(describe(record));
    seconds_since_line_ = 0;
  }
  if (records.empty()) return;
  log_.status(records.back().step < last_step_ ? describe(records.back()) : "");
}

void Pace::add(double seconds) {
  // The first step also builds kernels and touches memory, so the second forgets it.
  const double kept = ++steps_seen_ <= 2 ? 0 : std::exp(-seconds / kPaceMemorySeconds);
  recent_steps_ = recent_steps_ * kept + 1;
  recent_seconds_ = recent_seconds_ * kept + seconds;
}

bool Progress::deserves_line(const StepRecord& record) const {
  const double gap = log_.shows_status() ? kSecondsBetweenLinesOnTerminal : kSecondsBetweenLines;
  return pace_.steps_seen() == 1 || record.step == last_step_ || record.score ||
         seconds_since_line_ >= gap;
}

std::string Progress::describe(const StepRecord& record) const {
  const double step_seconds = pace_.step_seconds();
  std::string text = fmt::format("step {}/{}  loss {:.4f}", record.step, total_steps_, record.loss);
  if (record.score) text += "  " + diagnostics::describe(*record.score);
  text +=
      fmt::format("  {} tokens/s", fmt::group_digits(std::llround(record.tokens / step_seconds)));
  if (record.step < last_step_) {
    text += fmt::format("  {} left", format_duration((last_step_ - record.step) * step_seconds));
  }
  return text;
}

std::string format_duration(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  const std::int64_t minutes = whole / 60;
  const std::int64_t hours = minutes / 60;
  if (minutes == 0) return fmt::format("{}s", whole);
  if (hours == 0) return fmt::format("{}m {:02}s", minutes, whole % 60);
  if (hours < 24) return fmt::format("{}h {:02}m", hours, minutes % 60);
  return fmt::format("{}d {:02}h", hours / 24, hours % 24);
}

}  // namespace troupe::diagnostics
