#include "actors/policy.h"

#include <algorithm>
#include <cmath>

namespace troupe::actors {
namespace {

constexpr Seconds kLongestRetryDelay{300};
constexpr Seconds kLongestLastPauses{15};
constexpr double kSlowDiskBytesPerSecond = 100e6;

}  // namespace

Seconds retry_delay(int failures_in_a_row) {
  return std::min(Seconds(std::exp2(failures_in_a_row - 1)), kLongestRetryDelay);
}

bool save_is_due(const SaveHistory& history, double every_minutes) {
  if (history.failures_in_a_row > 0 &&
      history.since_last >= retry_delay(history.failures_in_a_row)) {
    return true;
  }
  return every_minutes > 0 && history.since_last >= Seconds(every_minutes * 60);
}

LastAct last_act(const SaveHistory& history, std::optional<std::int64_t> step_to_save,
                 int failures_since_stop, Seconds timeout) {
  if (!step_to_save || history.saved_step == step_to_save) return LastAct::kLeave;
  if (failures_since_stop == 0) return LastAct::kSaveAgain;
  const Seconds pause = retry_delay(failures_since_stop);
  const Seconds all_pauses = 2 * pause - retry_delay(1);
  if (all_pauses > std::min(timeout, kLongestLastPauses)) return LastAct::kGiveUp;
  return history.since_last >= pause ? LastAct::kSaveAgain : LastAct::kWait;
}

bool must_leave(const TimeBudget& budget) {
  // An order can take two steps to land, and the last save may queue behind another.
  const Seconds needed = budget.next_look + 2 * budget.step + 2 * budget.save;
  return budget.limit > Seconds::zero() && budget.elapsed + needed >= budget.limit;
}

Seconds guess_save_time(std::int64_t bytes_per_rank) {
  return Seconds(static_cast<double>(bytes_per_rank) / kSlowDiskBytesPerSecond);
}

Seconds Vigil::interval() const { return std::min(Seconds(1), timeout_ / 4); }

}  // namespace troupe::actors
