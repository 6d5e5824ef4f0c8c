#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace troupe {

/// Row-major numbers of any fixed-size type, in memory that someone else owns.
struct TensorView {
  DType dtype = DType::kFloat32;
  std::span<const std::byte> bytes;

  /// A complex element counts as two numbers, the real part first.
  [[nodiscard]] std::int64_t number_count() const;
  /// Exact except for integers beyond 2^53.
  [[nodiscard]] double number(std::int64_t index) const;
  /// The shortest text that reads back as the same number: "3", "0.1", "true", "nan", "-inf".
  [[nodiscard]] std::string number_text(std::int64_t index) const;
};

/// A tensor of any type that owns its elements.
struct HostTensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  /// The elements, if their size is fixed.
  std::vector<std::byte> bytes;
  /// Otherwise these: strings, or variants as serialized messages.
  std::vector<std::string> strings;

  template <class Number>
  static HostTensor of(DType type, const Shape& sizes, const std::vector<Number>& values) {
    const auto raw = std::as_bytes(std::span(values));
    return {type, sizes, {raw.begin(), raw.end()}};
  }

  /// For a floating-point type: the nearest numbers that it has, ties to even.
  static HostTensor rounded(DType type, const Shape& sizes, const std::vector<double>& numbers);

  [[nodiscard]] TensorView view() const { return {dtype, bytes}; }
  bool operator==(const HostTensor&) const = default;
};

bool is_complex(DType dtype);
/// Complex types included.
bool is_floating(DType dtype);

}  // namespace troupe
