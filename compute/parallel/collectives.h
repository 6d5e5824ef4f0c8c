#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "compute/matrix.h"

namespace troupe::compute {

/// This rank's side of a copy between two ranks. It is not empty.
struct Transfer {
  std::span<std::byte> memory;
  int peer = 0;
  /// Otherwise it receives.
  bool sends = false;
};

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
  /// Makes copies between pairs of ranks. Each rank gives its sides of one common list, in that
  /// list's order. `transfers` lives as long as their memory.
  virtual void exchange(std::span<const Transfer> transfers) = 0;

  /// Makes the back end's later work wait for every collective started so far.
  virtual void wait() = 0;
  /// Lets started collectives advance, where they need the host's help. Never blocks.
  virtual void progress() = 0;

  /// Remembers the collectives started so far under a small number of the caller's choice, in place
  /// of what that number stood for.
  virtual void mark(std::size_t /*number*/) {}
  /// Like `wait`, but it need not wait for collectives that were started after the mark.
  virtual void wait_for(std::size_t /*number*/) { wait(); }
  /// After a failure: stops touching the buffers of unfinished collectives, so that they can be
  /// freed. If there were any, no further collective may follow.
  virtual void abandon() noexcept {}

  /// Forgets earlier checks, and tells whether `checked_reduce_scatter` checks anything.
  virtual bool begin_checks() { return false; }
  /// A `reduce_scatter` that looks at the terms while it adds them. If the square of one of this
  /// rank's is not finite, the next `all_reduce` with a non-finite result sets `*note` to NaN.
  virtual void checked_reduce_scatter(float* buffer, std::span<const std::int64_t> cuts,
                                      double* /*note*/) {
    reduce_scatter(buffer, cuts);
  }
};

}  // namespace troupe::compute
