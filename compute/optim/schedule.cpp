#include "compute/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe::compute {

double learning_rate(const Schedule& schedule, std::int64_t step) {
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return static_cast<double>(a) / static_cast<double>(std::max<std::int64_t>(b, 1));
  };
  const std::int64_t warmup = schedule.warmup_steps;
  if (step <= warmup) return schedule.lr * ratio(step, warmup);

  const auto decayed = [&](std::int64_t before, std::int64_t length) {
    return std::clamp(ratio(step - 1 - before, length), 0.0, 1.0);
  };
  const auto decay_steps_or = [&](std::int64_t fallback) {
    return schedule.decay_steps > 0 ? schedule.decay_steps : fallback;
  };
  const std::int64_t rest = schedule.total_steps - warmup;
  switch (schedule.kind) {
    case ScheduleKind::kConstant:
      break;
    case ScheduleKind::kCosine: {
      const double angle = std::numbers::pi * decayed(warmup, decay_steps_or(rest));
      return std::lerp(schedule.lr, schedule.min_lr, (1 - std::cos(angle)) / 2);
    }
    case ScheduleKind::kLinear:
      return std::lerp(schedule.lr, schedule.min_lr, decayed(warmup, decay_steps_or(rest)));
    case ScheduleKind::kWsd: {
      const std::int64_t length = std::min(decay_steps_or(schedule.total_steps / 5), rest);
      return std::lerp(schedule.lr, schedule.min_lr,
                       decayed(schedule.total_steps - length, length));
    }
    case ScheduleKind::kNoam:
      return std::max(schedule.min_lr,
                      schedule.lr * std::sqrt(ratio(std::max<std::int64_t>(warmup, 1), step)));
  }
  return schedule.lr;
}

}  // namespace troupe::compute
