#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace troupe::compute {

/// A row-major view of device memory, in fp32 or bf16. It owns nothing.
/// A vector is one row. An optional operand is absent when `data` is null.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  /// Elements from one row to the next.
  std::int64_t stride = 0;

  static Matrix dense(void* data, DType dtype, std::int64_t rows, std::int64_t cols) {
    return {data, dtype, rows, cols, cols};
  }

  explicit operator bool() const { return data != nullptr; }

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }

  [[nodiscard]] std::int64_t size() const { return rows * cols; }

  /// The bytes from the first row's start to the last row's stride.
  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(rows * stride) * size_of(dtype);
  }

  [[nodiscard]] Matrix slice_rows(std::int64_t first, std::int64_t count) const {
    return {advanced(first * stride), dtype, count, cols, stride};
  }

  [[nodiscard]] Matrix slice_cols(std::int64_t first, std::int64_t count) const {
    return {advanced(first), dtype, rows, count, stride};
  }

 private:
  [[nodiscard]] void* advanced(std::int64_t elements) const {
    return as<std::byte>() + static_cast<std::size_t>(elements) * size_of(dtype);
  }
};

}  // namespace troupe::compute
