// The CPU back end cuts large products into blocks, in a way that depends on their shape. Plain
// loops would take too long over all of such a result, so a weighted sum of each row is checked
// instead (Freivalds, 1977), which every element enters.
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "compute/cpu/cpu_backend.h"
#include "compute/digest.h"
#include "compute/parallel/solo_communicator.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

struct Sizes {
  int64_t rows;
  int64_t cols;
  int64_t depth;
};

// Several blocks of rows and columns; a depth that no panel holds whole; an odd depth, which must
// be packed; and too few rows for the threads.
constexpr auto kSizes =
    std::to_array<Sizes>({{515, 841, 358}, {301, 263, 6500}, {103, 131, 1071}, {2, 900, 1030}});

/// Small whole numbers, of which every sum is exact in each type. Every line has 127 as its peak,
/// so int8 holds them exactly too.
float left_value(int64_t row, int64_t k) {
  return k == 0 ? 127 : static_cast<float>((row * 7 + k * 13 + row * k) % 11 - 5);
}
float right_value(int64_t col, int64_t k) {
  return k == 1 ? -127 : static_cast<float>((col * 5 + k * 3 + col * k % 13) % 9 - 4);
}

class LargeMatmulTest : public ::testing::TestWithParam<CpuProducts> {
 protected:
  /// A row for each line, or with `down` a column.
  Buffer operand(DType dtype, int64_t lines, int64_t depth, bool down,
                 float (*value)(int64_t, int64_t)) {
    const Buffer wide =
        arena_.allocate(DType::kFloat32, down ? depth : lines, down ? lines : depth);
    auto* to = wide.as<float>();
    for (int64_t r = 0; r < wide.rows; ++r) {
      for (int64_t c = 0; c < wide.cols; ++c) *to++ = down ? value(c, r) : value(r, c);
    }
    Buffer matrix = arena_.allocate(dtype, wide.rows, wide.cols);
    backend_->convert(wide, matrix);
    return matrix;
  }

  Buffer ones(const Sizes& sizes) {
    return operand(DType::kFloat32, sizes.rows, sizes.cols, false,
                   [](int64_t, int64_t) { return 1.0F; });
  }

  QuantizedBuffer quantized(int64_t lines, int64_t depth, bool down, bool is_right) {
    const Buffer matrix =
        operand(DType::kBfloat16, lines, depth, down, is_right ? right_value : left_value);
    const Digest digest(arena_, matrix, {false, down, !down, is_right});
    backend_->take_byproducts(matrix, digest.places());
    if (!down) return digest.rows;
    QuantizedBuffer columns(arena_, {nullptr, lines, depth, is_right});
    backend_->quantize_columns(matrix, digest.column_peaks.as<float>(), columns);
    return columns;
  }

  static void expect_one_more_than_the_product(const Matrix& out, const Sizes& sizes) {
    const auto weight = [](int64_t col) { return static_cast<double>(col + 1); };
    std::vector<double> right_sums(sizes.depth);
    for (int64_t k = 0; k < sizes.depth; ++k) {
      double sum = 0;
      for (int64_t c = 0; c < sizes.cols; ++c) sum += weight(c) * right_value(c, k);
      right_sums[k] = sum;
    }
    for (int64_t r = 0; r < sizes.rows; ++r) {
      const auto* row = out.slice_rows(r, 1).as<float>();
      double got = 0;
      double wanted = 0;
      for (int64_t c = 0; c < sizes.cols; ++c) got += weight(c) * (row[c] - 1);
      for (int64_t k = 0; k < sizes.depth; ++k) wanted += left_value(r, k) * right_sums[k];
      ASSERT_EQ(got, wanted) << "row " << r << ", depth " << sizes.depth;
    }
  }

  SoloCommunicator communicator_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(communicator_, 3, GetParam());
  Arena arena_{*backend_};
};

TEST_P(LargeMatmulTest, IsExactOnWholeNumbers) {
  for (const Sizes& sizes : kSizes) {
    for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
      for (const auto& [transpose_a, transpose_b] :
           {std::pair{false, false}, {false, true}, {true, false}}) {
        const Buffer a = operand(dtype, sizes.rows, sizes.depth, transpose_a, left_value);
        const Buffer b = operand(dtype, sizes.cols, sizes.depth, !transpose_b, right_value);
        const Buffer out = ones(sizes);
        backend_->matmul({a, b, out, transpose_a, transpose_b, /*accumulate=*/true});
        expect_one_more_than_the_product(out, sizes);
      }
    }
  }
}

TEST_P(LargeMatmulTest, IsExactOnWholeNumbersInInt8) {
  if (backend_->info().eight_bit == EightBit::kNone) GTEST_SKIP() << "this CPU has no AVX-512 VNNI";
  for (const Sizes& sizes : kSizes) {
    for (const bool down : {false, true}) {
      const Buffer out = ones(sizes);
      backend_->quantized_matmul({quantized(sizes.rows, sizes.depth, down, false),
                                  quantized(sizes.cols, sizes.depth, !down, true), out, true});
      expect_one_more_than_the_product(out, sizes);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, LargeMatmulTest,
                         ::testing::Values(CpuProducts::kFastest, CpuProducts::kOneDnn),
                         [](const auto& test) { return test.index == 0 ? "Fastest" : "OneDnn"; });

}  // namespace
}  // namespace troupe::compute::testing
