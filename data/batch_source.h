#pragma once

#include <cstdint>
#include <span>

#include "core/batch.h"
#include "core/shape.h"

namespace troupe::data {

/// Rows of examples in a fixed order, any of which can be read directly.
///
/// A row is a window of a token stream, one example, or several that are packed together. Where
/// batches are made by token count, a row is instead one token's share of a batch, so that a range
/// of rows is again a share of the work.
///
/// A position counts the rows before a global batch. It is all the state that there is, and means
/// the same on any number of ranks. Safe to share between threads.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  /// The number of rows in one pass.
  [[nodiscard]] virtual std::int64_t row_count() const = 0;

  /// Replaces each of `batches` with its `rows` of the global batch whose row 0 is at `position`.
  /// The ranges must rise and not overlap. Rows past the end of a source that ends are left out,
  /// so a batch may be empty.
  ///
  /// Throws InputError, naming the file, for a token that the vocabulary lacks. Only the ranks
  /// that read that token throw.
  virtual void fill(std::int64_t position, std::span<const Range> rows,
                    std::span<Batch> batches) const = 0;

  [[nodiscard]] Batch read(std::int64_t position, Range rows) const {
    Batch batch;
    fill(position, {&rows, 1}, {&batch, 1});
    return batch;
  }
};

}  // namespace troupe::data
