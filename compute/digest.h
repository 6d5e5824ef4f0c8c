// Byproducts and 8-bit operands that own their memory.
#pragma once

#include "compute/arena.h"

namespace troupe::compute {

struct QuantizedBuffer : Quantized {
  QuantizedBuffer() = default;
  /// `shape.data` is ignored.
  QuantizedBuffer(Arena& arena, const Quantized& shape)
      : Quantized(shape), memory(arena.allocate(DType::kInt32, 1, bytes() / 4)) {
    data = memory.as<std::byte>();
  }

  Buffer memory;
};

/// Which byproducts of a matrix its user needs.
struct Needs {
  bool column_sums = false;
  bool column_peaks = false;
  bool quantized_rows = false;
  /// Whether those rows are the right operand of their product.
  bool is_right = false;
};

/// The byproducts of one matrix.
struct Digest {
  Digest() = default;
  /// Memory for them, which a kernel must then fill.
  Digest(Arena& arena, const Matrix& of, const Needs& needs) {
    if (needs.column_sums) column_sums = arena.allocate(DType::kFloat32, 1, of.cols);
    if (needs.column_peaks) column_peaks = arena.allocate(DType::kFloat32, 1, of.cols);
    if (needs.quantized_rows) rows = {arena, {nullptr, of.rows, of.cols, needs.is_right}};
  }

  [[nodiscard]] Byproducts places() const {
    return {column_sums.as<float>(), column_peaks.as<float>(), rows};
  }

  Buffer column_sums;
  Buffer column_peaks;
  QuantizedBuffer rows;
};

}  // namespace troupe::compute
