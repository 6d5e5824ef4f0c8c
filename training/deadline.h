#pragma once

#include <chrono>
#include <string>

namespace troupe::training {

/// When a job must have saved and left.
struct Deadline {
  std::chrono::steady_clock::time_point time;
  /// What sets it, as in "run.time_limit".
  std::string name;

  [[nodiscard]] std::chrono::duration<double> time_left() const {
    return time - std::chrono::steady_clock::now();
  }
};

}  // namespace troupe::training
