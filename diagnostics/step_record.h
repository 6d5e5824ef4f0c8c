#pragma once

#include <cstdint>
#include <optional>

#include "core/metrics.h"

namespace troupe::diagnostics {

struct StepRecord {
  /// Counted from 1.
  std::int64_t step = 0;
  double loss = 0;
  double lr = 0;
  double grad_norm = 0;
  /// The wall time since the step before, with every wait and evaluation in between.
  double step_ms = 0;
  /// The part of it in which the rank handed its state to a save, or waited to have it back.
  double save_wait_ms = 0;
  std::int64_t tokens = 0;
  std::optional<Score> score;

  [[nodiscard]] double tokens_per_s() const { return static_cast<double>(tokens) * 1000 / step_ms; }
};

}  // namespace troupe::diagnostics
