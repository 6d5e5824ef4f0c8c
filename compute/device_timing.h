#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>

#include "compute/backend.h"

namespace troupe::compute {

/// The mean time of `runs` calls of `work`, until the device has finished them.
inline double seconds_per_run(Backend& backend, int runs, const std::function<void()>& work) {
  const DeviceMemory memory = allocate_zeros(backend, 1);
  const auto finish = [&] {
    std::byte ignored{};
    backend.download({&ignored, 1}, memory.get());
    return std::chrono::steady_clock::now();
  };
  const auto start = finish();
  for (int run = 0; run < runs; ++run) work();
  return std::chrono::duration<double>(finish() - start).count() / runs;
}

/// The same after a warm-up, over enough runs to fill a twentieth of a second.
inline double seconds_per_run(Backend& backend, const std::function<void()>& work) {
  work();
  for (int runs = 1;; runs *= 4) {
    const double seconds = seconds_per_run(backend, runs, work);
    if (seconds * runs >= 0.05) return seconds;
  }
}

}  // namespace troupe::compute
