// A probe calls a few kernels on seeded inputs and keeps what they wrote.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "compute/device_check.h"
#include "core/random.h"

namespace troupe::compute {

/// Makes a probe's operands, the same on every back end, and owns their memory.
class Workbench {
 public:
  /// Inputs are rounded to `precision` and stored as `storage`.
  Workbench(Backend& backend, DType precision, DType storage)
      : backend_(backend), precision_(precision), storage_(storage) {}

  [[nodiscard]] Backend& backend() const { return backend_; }

  /// Uniform between -`bound` and `bound`.
  Matrix input(std::int64_t rows, std::int64_t cols, float bound = 1);
  /// In eighths from -1 to 1, which fp8 holds exactly.
  Matrix coarse_input(std::int64_t rows, std::int64_t cols);
  Matrix input_fp32(std::int64_t rows, std::int64_t cols);
  Matrix output(std::int64_t rows, std::int64_t cols);
  Matrix output_fp32(std::int64_t rows, std::int64_t cols);
  [[nodiscard]] bool quantizes() const {
    return storage_ == DType::kBfloat16 && backend_.info().eight_bit != EightBit::kNone;
  }
  Quantized quantized(std::int64_t lines, std::int64_t depth, bool is_right);
  /// Room for the peaks and the quantized rows of `matrix`.
  Byproducts byproducts(const Matrix& matrix, bool is_right = false);
  /// Ids below `limit`, half of them equal.
  Indices indices(std::int64_t count, std::int64_t limit);
  Dropout dropout();
  /// Causal, on a packed projection, as a decoder has it. The gradient is packed too.
  AttentionArgs self_attention(const ProbeSizes& sizes);
  AttentionBackwardArgs backward_of(const AttentionArgs& forward);

  template <class T>
  T* place(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    void* memory = allocate(bytes.size());
    backend_.upload(memory, bytes);
    return static_cast<T*>(memory);
  }

  /// Adds a dense matrix's present values to the results.
  void keep(const Matrix& matrix);
  void keep(const std::int32_t* numbers, std::int64_t count);
  /// Adds a 1 if the two are equal, and otherwise a 0.
  void keep_whether_equal(const Matrix& a, const Matrix& b);
  [[nodiscard]] const std::vector<std::vector<float>>& results() const { return results_; }

 private:
  void* allocate(std::size_t bytes);
  Matrix place_input(const std::vector<float>& values, std::int64_t rows, std::int64_t cols);
  std::vector<float> draw(std::int64_t count, float bound);

  Backend& backend_;
  DType precision_;
  DType storage_;
  std::uint64_t draws_ = 0;
  std::vector<DeviceMemory> memory_;
  std::vector<std::vector<float>> results_;
};

struct Probe {
  std::string_view name;
  void (*run)(Workbench& bench, const ProbeSizes& sizes);
  bool is_eight_bit = false;
};

/// Together they call every kernel of Backend.
std::span<const Probe> probes();

}  // namespace troupe::compute
