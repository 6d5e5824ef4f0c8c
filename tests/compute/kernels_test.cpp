// Conversions, sums, products and embeddings, against plain loops.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

TEST_P(OpTest, ConvertsAndAddsAtAnyAlignment) {
  for (const auto& [rows, cols] : kSizes) {
    const int64_t count = rows * cols;
    const Matrix wide = random(1, count + 1, kFp32).slice_cols(1, count);
    const Matrix narrow = garbage(1, count + 3).slice_cols(3, count);
    const Matrix back = garbage(1, count, kFp32);
    backend().convert(wide, narrow);
    backend().convert(narrow, back);
    EXPECT_TRUE(matches(back, to_host(to_device(to_host(wide))), 0));

    const Matrix other = random(1, count);
    const HostMatrix a = to_host(narrow);
    const HostMatrix b = to_host(other);
    backend().add(narrow, other, narrow);
    EXPECT_TRUE(
        matches(narrow, tabulate(1, count, [&](auto r, auto c) { return a(r, c) + b(r, c); })));
    backend().zero(other.data, other.bytes());
    EXPECT_TRUE(matches(other, HostMatrix(1, count)));
  }
}

TEST_P(OpTest, ConvertsBetweenStridedMatrices) {
  for (const auto& [rows, cols] : kSizes) {
    for (const auto& [from_gap, to_gap] : {std::pair{8, 0}, {0, 16}, {3, 8}}) {
      for (const auto& [from_type, to_type] :
           {std::pair{kFp32, type()}, {type(), kFp32}, {type(), type()}}) {
        const Matrix from = random(rows, cols, from_type, from_gap);
        const Matrix to = garbage(rows, cols, to_type, to_gap);
        backend().convert(from, to);
        EXPECT_TRUE(matches(to, to_host(to_device(to_host(from), to_type)), 0));
      }
    }
  }
}

TEST_P(OpTest, ConversionKeepsNanAndInfinity) {
  const std::vector values = {std::bit_cast<float>(0x7FFFFFFFU),
                              -std::numeric_limits<float>::infinity()};
  const Matrix out = random(1, 2);
  backend().convert(Matrix::dense(to_device(values), kFp32, 1, 2), out);
  EXPECT_TRUE(std::isnan(to_host(out)(0, 0)));
  EXPECT_EQ(to_host(out)(0, 1), values[1]);
}

TEST_P(OpTest, SumsRows) {
  for (const auto& [rows, cols] : kSizes) {
    const Matrix in = random(rows, cols);
    const Matrix out = garbage(1, cols, kFp32);
    const HostMatrix x = to_host(in);
    for (const int calls : {1, 2}) {
      backend().sum_rows(in, {out, calls > 1});
      EXPECT_TRUE(matches(out, tabulate(1, cols, [&](auto /*r*/, auto c) {
                            return calls * sum_over(x.rows, [&](auto r) { return x(r, c); });
                          })));
    }
  }
}

TEST_P(OpTest, SumsValuesAndSquares) {
  for (const int64_t count : {1, 77, 20011}) {
    const Matrix values = random(1, count + 1, kFp32).slice_cols(1, count);
    const HostMatrix x = to_host(values);
    for (const bool squares : {false, true}) {
      double* total = to_device(std::vector{3.0});
      backend().sum({values.as<float>(), count, squares, total});
      const double expected =
          3 + sum_over(count, [&](auto i) { return std::pow(x(0, i), squares ? 2 : 1); });
      EXPECT_NEAR(to_host(total), expected, 1e-6 * (std::abs(expected) + std::sqrt(count)));
    }
  }
}

struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t gap = 0;
};

class MatmulTest : public OpTest {
 protected:
  void check(const Product& p, MatmulArgs args, DType out_type, bool with_bias) {
    args.a = args.transpose_a ? random(p.k, p.m, type(), p.gap) : random(p.m, p.k, type(), p.gap);
    args.b = args.transpose_b ? random(p.n, p.k, type(), p.gap) : random(p.k, p.n, type(), p.gap);
    args.out =
        args.accumulate ? random(p.m, p.n, out_type, p.gap) : garbage(p.m, p.n, out_type, p.gap);
    if (with_bias) args.bias = random(1, p.n);
    const HostMatrix a = to_host(args.a);
    const HostMatrix b = to_host(args.b);
    const HostMatrix before = args.accumulate ? to_host(args.out) : HostMatrix(p.m, p.n);
    const HostMatrix bias = with_bias ? to_host(args.bias) : HostMatrix(1, p.n);
    backend().matmul(args);
    EXPECT_TRUE(
        matches(args.out, tabulate(p.m, p.n,
                                   [&](auto r, auto c) {
                                     return before(r, c) + bias(0, c) + sum_over(p.k, [&](auto i) {
                                              return (args.transpose_a ? a(i, r) : a(r, i)) *
                                                     (args.transpose_b ? b(c, i) : b(i, c));
                                            });
                                   })))
        << "depth " << p.k << ", gap " << p.gap;
  }

  static constexpr auto kProducts = std::to_array<Product>({{1, 1, 1},
                                                            {1, 9, 4},
                                                            {6, 1, 3},
                                                            {5, 7, 1},
                                                            {13, 37, 21},
                                                            {70, 67, 33},
                                                            {24, 80, 48},
                                                            {13, 37, 21, 3},
                                                            {24, 80, 48, 8}});
};

TEST_P(MatmulTest, Forward) {
  for (const Product& product : kProducts) {
    for (const bool bias : {false, true}) check(product, {.transpose_b = true}, type(), bias);
    if (type() == kFp32) check(product, {.transpose_b = true, .accumulate = true}, kFp32, true);
    if (type() == kFp32) check(product, {.transpose_b = true, .accumulate = true}, kFp32, true);
  }
}

TEST_P(MatmulTest, InputGradient) {
  for (const Product& product : kProducts) check(product, {}, type(), false);
}

TEST_P(MatmulTest, WeightGradient) {
  for (const Product& product : kProducts) {
    for (const bool accumulate : {false, true})
      check(product, {.transpose_a = true, .accumulate = accumulate}, kFp32, false);
  }
}

TROUPE_TEST_BOTH_TYPES(MatmulTest);

class EmbeddingTest : public OpTest {
 protected:
  void check(int64_t rows, int64_t cols, RowScaling scaling) {
    constexpr int64_t kTableRows = 9;
    const auto factor = [&](int id) { return id == scaling.blank ? 0 : scaling.scale; };
    std::vector<std::int32_t> ids(rows);
    std::vector<std::int32_t> order(rows);
    for (int i = 0; i < rows; ++i) ids[i] = (i * i + 3) % 7;
    std::iota(order.begin(), order.end(), 0);
    const std::vector<std::int32_t> positions = order;
    std::ranges::sort(order, {}, [&](int i) { return std::pair(ids[i], i); });
    EmbeddingArgs args{.table = random(kTableRows, cols),
                       .indices = {to_device(ids), to_device(order), rows},
                       .out = garbage(rows, cols),
                       .scaling = scaling};
    const HostMatrix table = to_host(args.table);
    backend().embedding(args);
    EXPECT_TRUE(matches(
        args.out,
        tabulate(rows, cols, [&](auto r, auto c) { return factor(ids[r]) * table(ids[r], c); }),
        0));

    args.second_table = random(rows + 2, cols);
    args.second_indices = {to_device(positions), to_device(positions), rows};
    const HostMatrix second = to_host(args.second_table);
    backend().embedding(args);
    EXPECT_TRUE(matches(args.out, tabulate(rows, cols, [&](auto r, auto c) {
                          return factor(ids[r]) * table(ids[r], c) + second(r, c);
                        })));

    const EmbeddingBackwardArgs backward{random(rows, cols), args.indices,
                                         random(kTableRows, cols, kFp32), scaling};
    const HostMatrix d_out = to_host(backward.d_out);
    HostMatrix d_table = to_host(backward.d_table);
    for (int64_t i = 0; i < rows * cols; ++i) {
      d_table(ids[i / cols], i % cols) += factor(ids[i / cols]) * d_out.values[i];
    }
    backend().embedding_backward(backward);
    EXPECT_TRUE(matches(backward.d_table, d_table));
  }
};

TEST_P(EmbeddingTest, LooksUpRowsAndAddsUpRepeatedOnes) {
  for (const auto& [rows, cols] : kSizes) check(rows, cols, {});
}

TEST_P(EmbeddingTest, ScalesTheFirstTableAndSkipsTheBlank) {
  for (const auto& [rows, cols] : kSizes) check(rows, cols, {.scale = 4, .blank = 4});
}

TROUPE_TEST_BOTH_TYPES(EmbeddingTest);

}  // namespace
}  // namespace troupe::compute::testing
