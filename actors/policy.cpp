#include "actors/policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::actors {
namespace {

constexpr Seconds kLongestRetryDelay{300};
constexpr Seconds kLongestLastPauses{15};
constexpr double kSlowDiskBytesPerSecond = 100e6;
/// One sync of freshly tokenized data can take this long, with no other sign of life.
constexpr Seconds kLeastPatienceAtStart{60};
constexpr double kMostTimesTheLongestStep = 10;
constexpr double kLeastSlowdown = 1.2;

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
  return needed >= budget.left;
}

Seconds guess_save_time(std::int64_t bytes_per_rank) {
  return Seconds(static_cast<double>(bytes_per_rank) / kSlowDiskBytesPerSecond);
}

Seconds Vigil::interval() const { return std::min(Seconds(1), timeout_ / 4); }

std::optional<Hang> find_hang(const messages::Heartbeat& rank,
                              std::span<const messages::Heartbeat> all, Seconds timeout) {
  using messages::Phase;
  if (rank.phase == Phase::kFinishing) return std::nullopt;  // It only waits for its dismissal.
  if (rank.phase == Phase::kStarting) timeout = std::max(timeout, kLeastPatienceAtStart);
  // A stall begins up to a heartbeat before its count does, and is next judged a heartbeat later.
  const double limit = (timeout - 2 * Vigil(timeout).interval()).count();
  if (rank.stalled_s <= limit) return std::nullopt;

  const auto others_wait = [&] {
    return std::ranges::all_of(all, [&](const messages::Heartbeat& other) {
      return other.rank == rank.rank || (other.is_waiting && other.stalled_s > limit);
    });
  };
  if (rank.is_waiting) {
    // Rank 0 speaks for all, which keeps this linear in their number.
    if (rank.rank != 0 || rank.stalled_s < timeout.count() || !others_wait()) return std::nullopt;
    return Hang{
        fmt::format("and all other ranks have waited for each other for {:g} s; the network "
                    "that MPI uses may be cut",
                    timeout.count()),
        false};
  }
  if (rank.idle_s > limit) return Hang{fmt::format("has done nothing for {:g} s", timeout.count())};
  if (rank.longest_step_s == 0 ||
      rank.stalled_s <= kMostTimesTheLongestStep * rank.longest_step_s) {
    return std::nullopt;
  }
  return Hang{fmt::format("has got no further for {:g} s, while its longest step took {:.3g} s",
                          std::max(rank.stalled_s, timeout.count()), rank.longest_step_s),
              std::ranges::count(all, false, &messages::Heartbeat::is_waiting) == 1};
}

std::vector<std::optional<double>> slowdowns(std::span<const messages::Heartbeat> all) {
  std::vector<double> work(all.size());
  std::ranges::transform(all, work.begin(), &messages::Heartbeat::work_ms);
  const double usual = lower_median(work);
  std::vector<std::optional<double>> ratios(all.size());
  for (std::size_t rank = 0; rank < all.size() && usual > 0; ++rank) {
    if (work[rank] >= kLeastSlowdown * usual) ratios[rank] = work[rank] / usual;
  }
  return ratios;
}

double lower_median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace troupe::actors
