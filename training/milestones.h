// What happens after which step. Every rank works it out alone, and gets the same answer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "checkpoint/metadata.h"
#include "training/settings.h"

namespace troupe::training {

/// Where this job ends if nothing interrupts it.
inline std::int64_t last_step(const TrainSettings& train) {
  return train.stop_at > 0 ? std::min(train.stop_at, train.steps) : train.steps;
}

/// An `interval` of 0 is never.
inline bool falls_on(std::int64_t step, std::int64_t interval) {
  return interval > 0 && step % interval == 0;
}

/// If there is held-out data. `stop_at` plays no part, so that a stop leaves no trace in a run.
inline bool evaluates_after(std::int64_t step, const TrainSettings& train) {
  return step == train.steps || falls_on(step, train.eval_every);
}

/// A step that retention is asked to keep has to be saved in the first place.
inline bool saves_after(std::int64_t step, bool evaluated, const CheckpointSettings& policy) {
  return falls_on(step, policy.every_steps) || falls_on(step, policy.keep_every) ||
         (evaluated && policy.keep_best > 0);
}

/// Only the evaluations of `evaluates_after` count, so that one which a console asks for cannot
/// move the end of the run.
inline void count_evaluation(std::optional<checkpoint::BestSoFar>& best, std::int64_t step,
                             const Score& score, Metric metric) {
  const double value = score[metric];
  if (!best || is_better(metric, value, best->value) ||
      (std::isnan(best->value) && !std::isnan(value))) {
    best = {.step = step, .value = value};
  } else {
    ++best->evaluations_since;
  }
}

inline bool is_out_of_patience(const std::optional<checkpoint::BestSoFar>& best,
                               const TrainSettings& train) {
  return train.patience > 0 && best && best->evaluations_since >= train.patience;
}

}  // namespace troupe::training
