// RUN/journal/: the console's orders and the launches between them, in one small file each, so that
// a job and consoles on several hosts can all add to it without a lock.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/retention.h"
#include "core/file_system.h"
#include "training/settings.h"
#include "training/settings_value.h"

namespace troupe::training {

/// The settings that the console's `policy` changes.
const std::vector<std::string>& policy_names();
checkpoint::RetentionPolicy retention_policy(const Settings& settings);

/// A "name=value" on each line.
std::string to_lines(const Values& values);
/// Takes only the settings that orders change. Throws InputError.
Values values_from_lines(const std::string& lines);
/// `settings` after a `policy` order. Throws InputError if the run cannot have that policy.
Settings with_policy(Settings settings, const Values& policy);
/// The peak rate, and `optimizer.min_lr` scaled by as much.
Values rescaled_rates(const OptimizerSettings& optimizer, double peak);

struct JournalEntry {
  /// Rises from 1. The journal gives it.
  std::int64_t number = 0;
  /// A console command, "launch", "rewind", or how a job ended: "stopped" if it honoured a stop,
  /// "finished_early", "failed" or "requeued".
  std::string event;
  /// The last step that the job had taken. None if a console wrote the entry itself.
  std::optional<std::int64_t> step;
  /// For people; it is not read back.
  std::string remark;
  /// What an order set, or what a launch gave.
  Values values;
  /// What a launch came to.
  Values resolved;
  /// A dump's patterns, or why a job ended. It is read back as one line.
  std::optional<std::string> text;
  /// Of a job that failed.
  std::int64_t exit_code = 0;
};

bool has_journal(FileSystem& fs, const Path& run);

/// Durable once it returns. Throws IoError.
void add_to_journal(FileSystem& fs, const Path& run, const JournalEntry& entry);

/// The text of the entries whose number is above `after`. Throws IoError, and InputError that names
/// an entry that makes no sense.
std::string read_journal(FileSystem& fs, const Path& run, std::int64_t after = 0);
std::vector<JournalEntry> parse_journal(const std::string& text);

/// `given` may hold any settings.
JournalEntry launch_entry(const Values& given, const Settings& resolved, std::int64_t step);

/// What the entries so far still ask of a job.
class StandingOrders {
 public:
  StandingOrders() = default;
  explicit StandingOrders(const std::vector<JournalEntry>& entries);

  /// A launch that gives a setting a new value ends the orders about it. One that gives what the
  /// launch before gave, or came to, does not. Returns the names whose orders have ended.
  std::vector<std::string> launch_with(const Values& given);

  /// The settings that hold once `step` is taken.
  [[nodiscard]] Values values_after(std::int64_t step) const;
  /// For a job that starts before a new rate was ordered: `values_after` each such step.
  [[nodiscard]] std::map<std::int64_t, Values> changes_beyond(std::int64_t step) const;
  /// For a job that goes on after `step`: the patterns of the dumps that were ordered then or
  /// later, by the step after which each was.
  [[nodiscard]] std::multimap<std::int64_t, std::string> dumps_from(std::int64_t step) const {
    return {dumps_.lower_bound(step), dumps_.end()};
  }

  [[nodiscard]] bool pause() const { return pause_; }
  [[nodiscard]] bool stop() const { return stop_; }
  /// The first entry that says how the latest job ended, if any does. A requeue outranks it.
  [[nodiscard]] const std::optional<JournalEntry>& ending() const { return ending_; }
  [[nodiscard]] std::int64_t last_entry() const { return last_entry_; }

 private:
  struct Change {
    std::int64_t after_step = 0;
    std::string name;
    Value value;
  };

  void add(const JournalEntry& entry);
  void rewind_to(std::int64_t step);

  std::vector<Change> changes_;
  std::multimap<std::int64_t, std::string> dumps_;
  Values given_;
  Values resolved_;
  bool pause_ = false;
  bool stop_ = false;
  std::optional<JournalEntry> ending_;
  std::int64_t last_entry_ = 0;
};

}  // namespace troupe::training
