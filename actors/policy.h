// The decisions of the coordinator and the watchdog, as pure functions of what they know.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "messages/wire.h"

namespace troupe::actors {

using Seconds = std::chrono::duration<double>;

/// How the saves have gone. Only meaningful while none is under way.
struct SaveHistory {
  /// The run's newest checkpoint.
  std::optional<std::int64_t> saved_step;
  int failures_in_a_row = 0;
  /// Since the last save ended, well or badly; else since the job began.
  Seconds since_last{};
};

/// The pause after a failed save. It doubles from a second up to five minutes.
Seconds retry_delay(int failures_in_a_row);

/// During training. An `every_minutes` of 0 is never, but a failed save is still tried again.
bool save_is_due(const SaveHistory& history, double every_minutes);

enum class LastAct : std::uint8_t { kLeave, kWait, kSaveAgain, kGiveUp };

/// Once the Workers have stopped. `failures_since_stop` counts only the saves that failed since.
/// The pauses between tries add up to no more than 15 seconds, nor to more than `timeout`.
LastAct last_act(const SaveHistory& history, std::optional<std::int64_t> step_to_save,
                 int failures_since_stop, Seconds timeout);

struct TimeBudget {
  Seconds left{};
  Seconds step{};
  Seconds save{};
  /// Until the question is next asked.
  Seconds next_look{};
};

/// Whether this is the last moment to give the order to leave, if the job is to end in time.
bool must_leave(const TimeBudget& budget);

/// A cautious guess at the length of a save, for before one has been timed.
Seconds guess_save_time(std::int64_t bytes_per_rank);

/// Time is counted in the watcher's own heartbeats and not read from a clock, so that a job that
/// was suspended as a whole does not find all of its ranks overdue.
class Vigil {
 public:
  explicit Vigil(Seconds timeout) : timeout_(timeout) {}

  /// The time between heartbeats.
  [[nodiscard]] Seconds interval() const;
  void saw_life() { silent_beats_ = 0; }
  /// Call it once an interval. Tells whether the timeout will have passed without a sign of life
  /// by the next call.
  [[nodiscard]] bool overdue_after_beat() { return (++silent_beats_ + 1) * interval() > timeout_; }

 private:
  Seconds timeout_;
  std::int64_t silent_beats_ = 0;
};

/// A rank holds the job up although its heartbeats go on.
struct Hang {
  /// As in "has done nothing for 600 s".
  std::string symptom;
  /// False if another rank, or the network, may as well be the cause.
  bool is_its_fault = true;
};

/// Judges `rank` by the latest heartbeats of `all`. Work that only takes long is no hang, unless it
/// is a step, and lasts ten times as long as any before it.
std::optional<Hang> find_hang(const messages::Heartbeat& rank,
                              std::span<const messages::Heartbeat> all, Seconds timeout);

/// By rank: its work over the median rank's, if it is a fifth more or worse.
std::vector<std::optional<double>> slowdowns(std::span<const messages::Heartbeat> all);

/// `values` must not be empty.
double lower_median(std::vector<double> values);

}  // namespace troupe::actors
