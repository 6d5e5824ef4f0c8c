#pragma once

#include <cstdint>
#include <span>

#include "compute/matrix.h"

namespace troupe::compute {

/// Moves device memory between the ranks' back ends. All ranks make the same calls in one order.
///
/// A collective starts after the back end's earlier work and runs beside its later work. Nothing
/// may touch its buffer until `wait`. Rank r's share of a buffer is the elements from `cuts[r]` up
/// to `cuts[r + 1]`; shares differ in size and may be empty. `cuts` lives as long as the buffer's
/// owner.
class Collectives {
 public:
  virtual ~Collectives() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Replaces this rank's share with its sum over the ranks. The rest becomes unspecified.
  virtual void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) = 0;
  /// Fills in the other ranks' shares of the one row `buffer`.
  virtual void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) = 0;
  /// Replaces each value with its sum over the ranks, with the same bits on all of them.
  virtual void all_reduce(double* values, std::int64_t count) = 0;

  /// Makes the back end's later work wait for every collective started so far.
  virtual void wait() = 0;
  /// Lets started collectives advance, where they need the host's help. Never blocks.
  virtual void progress() = 0;
};

}  // namespace troupe::compute
