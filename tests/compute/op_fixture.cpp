#include "tests/compute/op_fixture.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/bfloat16.h"
#include "tests/compute/backend_under_test.h"

namespace troupe::compute::testing {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void OpTest::SetUp() {
  backend_ = open_backend_under_test(communicator_);
  if (!backend_) GTEST_SKIP() << "this machine has no GPU";
}

void* OpTest::allocate(std::size_t bytes) {
  return memory_.emplace_back(backend().allocate(bytes)).get();
}

Matrix OpTest::garbage(std::int64_t rows, std::int64_t cols, DType dtype, std::int64_t gap) {
  HostMatrix values(rows, cols);
  std::ranges::fill(values.values, kNan);
  return to_device(values, dtype, gap);
}

Matrix OpTest::random(std::int64_t rows, std::int64_t cols, DType dtype, std::int64_t gap) {
  HostMatrix values(rows, cols);
  for (double& value : values.values) value = static_cast<double>(generator_()) * 0x1p-31 - 1;
  return to_device(values, dtype, gap);
}

Matrix OpTest::to_device(const HostMatrix& values, DType dtype, std::int64_t gap) {
  Matrix matrix{nullptr, dtype, values.rows, values.cols, values.cols + gap};
  std::vector<float> wide(matrix.rows * matrix.stride, kNan);
  for (std::int64_t r = 0; r < matrix.rows; ++r) {
    for (std::int64_t c = 0; c < matrix.cols; ++c)
      wide[r * matrix.stride + c] = static_cast<float>(values(r, c));
  }
  std::vector<Bfloat16> narrow(wide.size());
  std::ranges::transform(wide, narrow.begin(), Bfloat16::from);
  matrix.data = dtype == DType::kFloat32 ? static_cast<void*>(to_device(wide)) : to_device(narrow);
  if (gap > 0) with_gaps_.push_back(matrix);
  return matrix;
}

HostMatrix OpTest::to_host(const Matrix& matrix) {
  const std::int64_t count = (matrix.rows - 1) * matrix.stride + matrix.cols;
  std::vector<float> wide(count);
  if (matrix.dtype == DType::kFloat32) {
    backend().download(std::as_writable_bytes(std::span(wide)), matrix.data);
  } else {
    std::vector<Bfloat16> narrow(count);
    backend().download(std::as_writable_bytes(std::span(narrow)), matrix.data);
    std::ranges::transform(narrow, wide.begin(), &Bfloat16::to_float);
  }
  HostMatrix values(matrix.rows, matrix.cols);
  for (std::int64_t r = 0; r < matrix.rows; ++r) {
    for (std::int64_t c = 0; c < matrix.cols; ++c) values(r, c) = wide[r * matrix.stride + c];
  }
  return values;
}

::testing::AssertionResult OpTest::matches(const Matrix& matrix, const HostMatrix& expected,
                                           double roundings) {
  double largest = 0;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  // bf16 rounds by up to 2^-8. The fp32 figure leaves room for the order of a sum.
  const double tolerance = roundings * largest * (matrix.dtype == DType::kFloat32 ? 2e-6 : 4e-3);
  const HostMatrix got = to_host(matrix);
  for (std::int64_t r = 0; r < expected.rows; ++r) {
    for (std::int64_t c = 0; c < expected.cols; ++c) {
      if (std::abs(got(r, c) - expected(r, c)) <= tolerance) continue;
      return ::testing::AssertionFailure()
             << "(" << r << ", " << c << ") of " << got.rows << " x " << got.cols << " is "
             << got(r, c) << ", not within " << tolerance << " of " << expected(r, c);
    }
  }
  const auto gapped = std::ranges::find(with_gaps_, matrix.data, &Matrix::data);
  if (gapped != with_gaps_.end()) {
    const HostMatrix gaps =
        to_host(gapped->slice_cols(gapped->cols, gapped->stride - gapped->cols));
    if (!std::ranges::all_of(gaps.values, [](double value) { return std::isnan(value); })) {
      return ::testing::AssertionFailure() << "the gap between rows was written";
    }
  }
  return ::testing::AssertionSuccess();
}

Dropout OpTest::make_dropout(float rate) {
  return {rate, kSite, rate > 0 ? to_device(std::vector{seed_}) : nullptr};
}

double OpTest::dropout_factor(float rate, std::int64_t token, std::int64_t column,
                              std::int64_t head) const {
  RandomKey key = seed_.key.fork(kSite).fork(seed_.first_token + token);
  if (head >= 0) key = key.fork(head);
  return key.bits(static_cast<std::uint32_t>(column)) * 0x1p-32 < rate ? 0 : 1 / (1.0 - rate);
}

TROUPE_TEST_BOTH_TYPES(OpTest);

}  // namespace troupe::compute::testing
