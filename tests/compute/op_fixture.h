// What the shared suite's tests have in common: a back end, and matrices on it to compare with
// plain loops in double precision.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "compute/backend.h"
#include "compute/parallel/solo_communicator.h"
#include "core/shape.h"

namespace troupe::compute::testing {

struct HostMatrix {
  HostMatrix(std::int64_t row_count, std::int64_t col_count)
      : rows(row_count), cols(col_count), values(rows * cols) {}

  double& operator()(std::int64_t r, std::int64_t c) { return values[r * cols + c]; }
  double operator()(std::int64_t r, std::int64_t c) const { return values[r * cols + c]; }

  std::int64_t rows;
  std::int64_t cols;
  std::vector<double> values;
};

inline constexpr DType kFp32 = DType::kFloat32;

/// One element, odd sizes, sizes that suit wide loads, and enough work for several threads.
inline constexpr auto kSizes = std::to_array<std::pair<std::int64_t, std::int64_t>>(
    {{1, 1}, {7, 37}, {19, 128}, {11, 1003}, {131, 72}});

template <class Function>
HostMatrix tabulate(std::int64_t rows, std::int64_t cols, const Function& value) {
  HostMatrix matrix(rows, cols);
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t c = 0; c < cols; ++c) matrix(r, c) = value(r, c);
  }
  return matrix;
}

template <class Function>
double sum_over(std::int64_t count, const Function& term) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

/// The parameter is the type of the activations.
class OpTest : public ::testing::TestWithParam<DType> {
 protected:
  void SetUp() override;

  Backend& backend() { return *backend_; }
  static DType type() { return GetParam(); }

  /// Full of NaN, so that a kernel that skips an element, or reads its output, is caught.
  /// Each row is followed by `gap` more elements.
  Matrix garbage(std::int64_t rows, std::int64_t cols, DType dtype = type(), std::int64_t gap = 0);
  /// Uniform between -1 and 1.
  Matrix random(std::int64_t rows, std::int64_t cols, DType dtype = type(), std::int64_t gap = 0);
  Matrix to_device(const HostMatrix& values, DType dtype = type(), std::int64_t gap = 0);
  HostMatrix to_host(const Matrix& matrix);

  template <class T>
  T* to_device(const std::vector<T>& values) {
    void* memory = allocate(values.size() * sizeof(T));
    backend().upload(memory, std::as_bytes(std::span(values)));
    return static_cast<T*>(memory);
  }

  template <class T>
  T to_host(const T* value) {
    T copy;
    backend().download(std::as_writable_bytes(std::span(&copy, 1)), value);
    return copy;
  }

  /// Whether every element is within `roundings` times the precision of `matrix`'s type, relative
  /// to the largest expected value, and the gaps between rows are untouched.
  ::testing::AssertionResult matches(const Matrix& matrix, const HostMatrix& expected,
                                     double roundings = 1);

  /// A site on the device, and the factor that it must apply to one value.
  Dropout make_dropout(float rate);
  [[nodiscard]] double dropout_factor(float rate, std::int64_t token, std::int64_t column,
                                      std::int64_t head = -1) const;

 private:
  void* allocate(std::size_t bytes);

  static constexpr std::uint32_t kSite = 5;
  DropoutSeed seed_{key_from_seed(11), 1000};
  SoloCommunicator communicator_;
  std::unique_ptr<Backend> backend_;
  std::vector<DeviceMemory> memory_;
  std::vector<Matrix> with_gaps_;
  std::mt19937 generator_{1};
};

#define TROUPE_TEST_BOTH_TYPES(fixture)                                                     \
  INSTANTIATE_TEST_SUITE_P(, fixture, ::testing::Values(DType::kFloat32, DType::kBfloat16), \
                           [](const auto& test) { return std::string(name_of(test.param)); })

}  // namespace troupe::compute::testing
