#pragma once

#include <cstdint>

#include "core/batch.h"

namespace troupe::data {

/// What a sequence adds to a batch.
struct Extent {
  std::int64_t tokens = 0;
  std::int64_t source_tokens = 0;
  /// The positions that it needs, on its longer side.
  std::int64_t length = 0;
};

/// Numbered sequences, each of which becomes one segment of a batch.
class Sequences {
 public:
  virtual ~Sequences() = default;

  [[nodiscard]] virtual std::int64_t count() const = 0;
  /// Reads no tokens.
  [[nodiscard]] virtual Extent extent(std::int64_t index) const = 0;
  /// Adds all of a segment but its example id.
  virtual void append(std::int64_t index, Batch& batch) const = 0;
};

}  // namespace troupe::data
