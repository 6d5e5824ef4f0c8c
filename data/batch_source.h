#pragma once

#include <cstdint>

#include "core/batch.h"
#include "core/shape.h"

namespace troupe::data {

/// Examples in a fixed order, any of which can be read directly.
///
/// A position counts the examples before a global batch. It is all the state that there is: it
/// means the same on any number of ranks and with any batch size. Safe to share between threads.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  /// The number of examples in one pass.
  [[nodiscard]] virtual std::int64_t example_count() const = 0;

  /// Replaces `batch` with `rows` of the global batch whose row 0 is the example at `position`.
  /// Rows past the end of a source that ends are left out, so the batch may be empty.
  ///
  /// Throws InputError, naming the file, for a token that the vocabulary lacks. Only the ranks
  /// that read that token throw.
  virtual void fill(std::int64_t position, Range rows, Batch& batch) const = 0;
};

}  // namespace troupe::data
