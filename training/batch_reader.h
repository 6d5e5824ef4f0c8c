#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <utility>
#include <vector>

#include "data/batch_source.h"

namespace troupe::training {

/// Reads one rank's micro-batches. Bad data shows on one rank only, and the others would wait for
/// that rank forever if it threw, so it keeps the error until the ranks have voted on it.
class BatchReader {
 public:
  BatchReader(const data::BatchSource& source, std::vector<Range> rows)
      : source_(source), rows_(std::move(rows)), batches_(rows_.size()) {}

  /// Moves to the global batch at `position`. After a failure the micro-batches are empty.
  void read(std::int64_t position) {
    try {
      source_.fill(position, rows_, batches_);
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      for (Batch& batch : batches_) batch.clear();
    }
  }

  [[nodiscard]] std::span<const Batch> micro_batches() const { return batches_; }
  [[nodiscard]] bool failed() const { return failure_ != nullptr; }

  void throw_if_failed() const {
    if (failed()) std::rethrow_exception(failure_);
  }

 private:
  const data::BatchSource& source_;
  std::vector<Range> rows_;
  std::vector<Batch> batches_;
  std::exception_ptr failure_;
};

}  // namespace troupe::training
