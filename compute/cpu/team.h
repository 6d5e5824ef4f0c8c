#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "compute/cpu/pages.h"
#include "core/shape.h"

namespace troupe::compute::cpu {

/// The threads of a back end. Work is cut the same way on every call, so that sums repeat and a
/// thread finds the rows that it last wrote in its own cache.
class Team {
 public:
  /// Makes `threads` the size of the calling thread's OpenMP team, for oneDNN too.
  explicit Team(int threads);

  [[nodiscard]] int size() const { return size_; }

  /// Calls `body(part, range)` for each of `size()` even parts of `count` items, even empty ones.
  /// `cost` is the number of elements in all; little work stays on the calling thread.
  template <class Body>
  void split(std::int64_t count, std::int64_t cost, const Body& body) const {
#pragma omp parallel for schedule(static) if (cost >= kWorthWaking)
    for (int part = 0; part < size_; ++part) body(part, even_part(count, size_, part));
  }

  /// Calls `body(range)` for parts of a matrix's rows, as `share_tasks` does.
  template <class Body>
  void split_rows(const Matrix& matrix, const Body& body) const {
    constexpr std::int64_t kMostEach = 16;
    const std::int64_t tasks =
        size_ * std::clamp<std::int64_t>(matrix.size() / (2 * kWorthWaking * size_), 1, kMostEach);
    share_tasks(tasks, matrix.size(), [&](int /*thread*/, std::int64_t task) {
      body(even_part(matrix.rows, tasks, task));
    });
  }

  /// Calls `body(part, range)` for parts of `count` elements that share no cache line.
  template <class Body>
  void split_elements(std::int64_t count, const Body& body) const {
    constexpr std::int64_t kLine = 64;
    split(ceil_div(count, kLine), count, [&](int part, Range lines) {
      body(part, Range{std::min(lines.begin * kLine, count), std::min(lines.end * kLine, count)});
    });
  }

  /// Calls `body(thread, task)` for each task. A thread goes through its own even part of them in
  /// order, and then helps with the others', so no result may depend on who computes it.
  template <class Body>
  void share_tasks(std::int64_t count, std::int64_t cost, const Body& body) const {
    for (int part = 0; part < size_; ++part) next_[part].task = even_part(count, size_, part).begin;
#pragma omp parallel num_threads(size_) if (cost >= kWorthWaking && count > 1)
    for (int thread = omp_get_thread_num(), i = 0; i < size_; ++i) {
      const int part = (thread + i) % size_;
      const std::int64_t end = even_part(count, size_, part).end;
      std::atomic<std::int64_t>& next = next_[part].task;
      if (next.load(std::memory_order_relaxed) >= end) continue;
      for (std::int64_t task = next++; task < end; task = next++) body(thread, task);
    }
  }

  /// One fp32 row of at least `bytes` for each part, valid until the next call.
  Matrix scratch(std::size_t bytes) { return scratch(bytes, scratch_); }
  Matrix scratch(std::size_t bytes, Scratch& memory) const;

 private:
  static constexpr std::int64_t kWorthWaking = 8192;

  struct alignas(64) Next {
    std::atomic<std::int64_t> task;
  };

  int size_;
  mutable std::vector<Next> next_;
  Scratch scratch_;
};

}  // namespace troupe::compute::cpu
