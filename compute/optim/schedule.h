#pragma once

#include <cstdint>

namespace troupe::compute {

enum class ScheduleKind : std::uint8_t { kConstant, kCosine, kLinear, kWsd, kNoam };

/// A linear rise to `lr` over `warmup_steps`, and then:
/// - constant: `lr`.
/// - cosine, linear: down to `min_lr` over the next `decay_steps` (0: the rest of the run).
/// - wsd: `lr`, then linearly down to `min_lr` over the last `decay_steps` (0: the last fifth).
/// - noam: `lr` * sqrt(warmup_steps / step), but not below `min_lr`.
struct Schedule {
  ScheduleKind kind = ScheduleKind::kCosine;
  double lr = 0;
  double min_lr = 0;
  std::int64_t warmup_steps = 0;
  std::int64_t decay_steps = 0;
  std::int64_t total_steps = 0;
};

/// The learning rate of `step`, counted from 1. A decay reaches `min_lr` just after its last step,
/// so that no step is wasted on a rate of 0.
double learning_rate(const Schedule& schedule, std::int64_t step);

}  // namespace troupe::compute
