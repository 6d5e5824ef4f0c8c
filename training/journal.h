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
checkpoint::RetentionPolicy retention_policy(const CheckpointSettings& policy);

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
  /// A console command, "launch", or "stopped" for a job that has honoured a stop.
  std::string event;
  /// The last step that the job had taken. None if a console wrote the entry itself.
  std::optional<std::int64_t> step;
  /// For people; it is not read back.
  std::string remark;
  /// What an order set, or what a launch gave.
  Values values;
  /// What a launch came to.
  Values resolved;
};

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

  [[nodiscard]] bool pause() const { return pause_; }
  [[nodiscard]] bool stop() const { return stop_; }
  /// Whether the latest job ended on a stop.
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }
  [[nodiscard]] std::int64_t last_entry() const { return last_entry_; }

 private:
  struct Change {
    std::int64_t after_step = 0;
    std::string name;
    Value value;
  };

  void add(const JournalEntry& entry);

  std::vector<Change> changes_;
  Values given_;
  Values resolved_;
  bool pause_ = false;
  bool stop_ = false;
  bool has_stopped_ = false;
  std::int64_t last_entry_ = 0;
};

}  // namespace troupe::training
