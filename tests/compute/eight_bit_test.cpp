// 8-bit products and the byproducts of kernels, against plain loops in double precision on operands
// that are rounded in the same way. A back end's layout shows only through its products.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

HostMatrix transposed(const HostMatrix& x) {
  return tabulate(x.cols, x.rows, [&](auto r, auto c) { return x(c, r); });
}

/// NaN if the row holds one.
double peak_of_row(const HostMatrix& x, int64_t row) {
  double peak = 0;
  for (int64_t c = 0; c < x.cols && !std::isnan(peak); ++c) {
    if (!(std::abs(x(row, c)) <= peak)) peak = std::abs(x(row, c));
  }
  return peak;
}

/// Four significant bits, in steps of at least 2^-9.
double nearest_e4m3(double value) {
  const double step = std::ldexp(1, std::max(std::ilogb(value), -6) - 3);
  return std::nearbyint(value / step) * step;
}

/// The values that each row has in 8 bits. A row that is not finite becomes NaN.
HostMatrix rounded_rows(HostMatrix x, EightBit format) {
  for (int64_t r = 0; r < x.rows; ++r) {
    const double peak = std::max(peak_of_row(x, r), double{LineScale::kLeastPeak});
    const double power = std::exp2(std::ceil(std::log2(peak / 448)));
    const float step = LineScale::of_int8(static_cast<float>(peak));
    for (double& value : std::span(&x(r, 0), x.cols)) {
      if (!std::isfinite(peak)) {
        value = kNan;
      } else if (format == EightBit::kFp8) {
        value = nearest_e4m3(value / power) * power;
      } else {
        value = std::nearbyint(value * double{1 / step}) * double{step};
      }
    }
  }
  return x;
}

class ByproductTest : public OpTest {
 protected:
  bool quantizes() { return type() == DType::kBfloat16 && format() != EightBit::kNone; }
  EightBit format() { return backend().info().eight_bit; }

  /// Full of bytes that are NaN in every floating-point type.
  Quantized room(int64_t lines, int64_t depth, bool is_right) {
    Quantized operand{nullptr, lines, depth, is_right};
    operand.data = to_device(std::vector(operand.bytes(), std::byte{0xFF}));
    return operand;
  }

  Quantized quantize(const HostMatrix& lines, bool from_columns, bool is_right) {
    const Quantized operand = room(lines.rows, lines.cols, is_right);
    if (from_columns) {
      const Matrix matrix = to_device(transposed(lines));
      auto* peaks = garbage(1, lines.rows, kFp32).as<float>();
      backend().take_byproducts(matrix, {.column_peaks = peaks});
      backend().quantize_columns(matrix, peaks, operand);
    } else {
      backend().take_byproducts(to_device(lines), {.rows = operand});
    }
    return operand;
  }

  /// In bf16, with rows of very different sizes.
  HostMatrix varied_rows(int64_t rows, int64_t cols) {
    const HostMatrix x = to_host(random(rows, cols));
    return to_host(to_device(
        tabulate(rows, cols, [&](auto r, auto c) { return x(r, c) * std::pow(5.0, r % 7 - 4); })));
  }

  /// Each element is judged by the size of its own terms.
  ::testing::AssertionResult multiplies(const QuantizedMatmulArgs& args, const HostMatrix& left,
                                        const HostMatrix& right) {
    const HostMatrix a = rounded_rows(left, format());
    const HostMatrix b = rounded_rows(right, format());
    const HostMatrix before = args.accumulate ? to_host(args.out) : HostMatrix(a.rows, b.rows);
    const HostMatrix bias = args.bias ? to_host(args.bias) : HostMatrix(1, b.rows);
    backend().quantized_matmul(args);
    const HostMatrix got = to_host(args.out);
    // A GPU's tensor cores add fp8 products with fewer bits than fp32 has.
    const double of_terms = format() == EightBit::kFp8 ? 5e-4 : 1e-6;
    const double of_result = args.out.dtype == kFp32 ? 2e-7 : 4e-3;
    for (int64_t r = 0; r < a.rows; ++r) {
      for (int64_t c = 0; c < b.rows; ++c) {
        double expected = before(r, c) + bias(0, c);
        double terms = 0;
        const double* x = &a.values[r * a.cols];
        const double* y = &b.values[c * b.cols];
        for (int64_t k = 0; k < a.cols; ++k) {
          expected += x[k] * y[k];
          terms += std::abs(x[k] * y[k]);
        }
        const double tolerance = of_terms * terms + of_result * std::abs(expected) + 1e-37;
        if (std::isfinite(expected) ? std::abs(got(r, c) - expected) <= tolerance
                                    : !std::isfinite(got(r, c))) {
          continue;
        }
        return ::testing::AssertionFailure()
               << "(" << r << ", " << c << ") of " << a.rows << " x " << b.rows << " at depth "
               << a.cols << " is " << got(r, c) << ", not " << expected;
      }
    }
    return ::testing::AssertionSuccess();
  }

  /// `run` writes `result` and the byproducts that it is given.
  template <class Run>
  void check(const Matrix& result, bool with_sums, const Run& run) {
    SCOPED_TRACE(::testing::Message() << result.rows << " x " << result.cols);
    if (!with_sums && !quantizes()) return;
    run(Byproducts{});
    const HostMatrix plain = to_host(result);
    backend().convert(garbage(result.rows, result.cols), result);
    const Matrix sums = with_sums ? garbage(1, result.cols, kFp32) : Matrix{};
    const Matrix peaks = quantizes() ? garbage(1, result.cols, kFp32) : Matrix{};
    const Quantized rows = quantizes() ? room(result.rows, result.cols, false) : Quantized{};
    run(Byproducts{sums.as<float>(), peaks.as<float>(), rows});
    EXPECT_TRUE(matches(result, plain));
    const HostMatrix x = to_host(result);
    if (sums) {
      EXPECT_TRUE(matches(sums, tabulate(1, x.cols, [&](auto /*r*/, auto c) {
                            return sum_over(x.rows, [&](auto r) { return x(r, c); });
                          })));
    }
    if (!quantizes()) return;
    const HostMatrix columns = transposed(x);
    EXPECT_TRUE(matches(
        peaks, tabulate(1, x.cols, [&](auto /*r*/, auto c) { return peak_of_row(columns, c); }),
        0));
    // Each line picks out every fourth column, so that one wrong number is not lost in a long sum.
    const HostMatrix right = tabulate(
        4, x.cols, [](auto r, auto c) { return c % 4 != r ? 0.0 : 1.0 / (1U << c / 4 % 3); });
    EXPECT_TRUE(
        multiplies({rows, quantize(right, false, true), garbage(x.rows, 4, kFp32)}, x, right));
  }

  /// Odd and aligned sizes, more bands than blocks, and rows that are wider than a GPU's block.
  static constexpr auto kShapes =
      std::to_array<std::pair<int64_t, int64_t>>({{7, 37}, {261, 8}, {3, 1003}, {2, 4104}});
};

TEST_P(ByproductTest, OfAnyMatrix) {
  for (const auto& [rows, cols] : kSizes) {
    const Matrix in = random(rows, cols);
    const Matrix copy = garbage(rows, cols);
    check(copy, true, [&](const Byproducts& byproducts) {
      backend().convert(in, copy);
      if (byproducts) backend().take_byproducts(copy, byproducts);
    });
  }
}

TEST_P(ByproductTest, OfANormAndItsGradient) {
  float rate = 0;
  for (const auto& [rows, cols] : kShapes) {
    rate = 0.25F - rate;
    AddNormArgs args{random(rows, cols),  random(rows, cols),  make_dropout(rate),
                     random(1, cols),     random(1, cols),     1e-2F,
                     garbage(rows, cols), garbage(rows, cols), garbage(rows, 2, kFp32)};
    if (!quantizes()) backend().add_norm(args);
    check(args.out, false, [&](const Byproducts& byproducts) {
      args.byproducts = byproducts;
      backend().add_norm(args);
    });
    AddNormBackwardArgs backward{random(rows, cols),
                                 random(rows, cols),
                                 args.sum,
                                 args.stats,
                                 args.gain,
                                 args.dropout,
                                 garbage(rows, cols),
                                 rate > 0 ? garbage(rows, cols) : Matrix{}};
    std::vector<HostMatrix> d_gains;
    check(rate > 0 ? backward.d_update : backward.d_residual, true,
          [&](const Byproducts& byproducts) {
            backward.d_gain = {garbage(1, args.gain.cols, kFp32)};
            backward.d_bias = {garbage(1, args.gain.cols, kFp32)};
            backward.byproducts = byproducts;
            backend().add_norm_backward(backward);
            d_gains.push_back(to_host(backward.d_gain.values));
          });
    EXPECT_TRUE(matches(backward.d_gain.values, d_gains.front()));
  }
}

TEST_P(ByproductTest, OfAnActivationAndItsGradient) {
  const auto both = [&](int64_t rows, int64_t cols, bool gated) {
    const Activation kind = gated ? Activation::kSilu : Activation::kGelu;
    ActivationArgs args{kind, random(rows, gated ? 2 * cols : cols), garbage(rows, cols),
                        make_dropout(rows % 2 == 0 ? 0.25F : 0)};
    check(args.out, false, [&](const Byproducts& byproducts) {
      args.byproducts = byproducts;
      backend().activation(args);
    });
    const Matrix d_out = random(rows, cols);
    const Matrix d_in = garbage(rows, args.in.cols);
    check(d_in, true, [&](const Byproducts& byproducts) {
      if (!gated) backend().convert(d_out, d_in);
      backend().activation_backward(
          {kind, args.in, gated ? d_out : d_in, d_in, args.dropout, 1, byproducts});
    });
  };
  for (const auto& [rows, cols] : kShapes) {
    for (const bool gated : {false, true}) both(rows, cols, gated);
  }
  // The sums and peaks of so many columns do not fit in the emulated GPU's shared memory.
  if (quantizes()) both(2, 8200, true);
}

TROUPE_TEST_BOTH_TYPES(ByproductTest);

class EightBitTest : public ByproductTest {
 protected:
  void SetUp() override {
    ByproductTest::SetUp();
    if (!IsSkipped() && !quantizes()) GTEST_SKIP() << "this device has no 8-bit products";
  }

  /// The three products of a linear layer.
  void check_products(const HostMatrix& a, const HostMatrix& b) {
    const auto rows = [&](const HostMatrix& x) { return quantize(x, false, &x == &b); };
    const auto columns = [&](const HostMatrix& x) { return quantize(x, true, &x == &b); };
    EXPECT_TRUE(
        multiplies({rows(a), rows(b), garbage(a.rows, b.rows), false, random(1, b.rows)}, a, b));
    EXPECT_TRUE(multiplies({rows(a), columns(b), garbage(a.rows, b.rows)}, a, b));
    for (const bool accumulate : {false, true}) {
      const Matrix out =
          accumulate ? random(a.rows, b.rows, kFp32) : garbage(a.rows, b.rows, kFp32);
      EXPECT_TRUE(multiplies({columns(a), columns(b), out, accumulate}, a, b));
    }
  }
};

TEST_P(EightBitTest, ProductsOfAnySizeAreThoseOfTheRoundedOperands) {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                                {13, 37, 21},
                                {5, 8, 1100},
                                {131, 136, 8},
                                {24, 80, 136}}) {
    check_products(varied_rows(m, k), varied_rows(n, k));
  }
}

TEST_P(EightBitTest, AProductWithAnOddWidthMayBeLarge) {
  const HostMatrix a = varied_rows(35, 2);
  const HostMatrix b = varied_rows(8195, 2);
  EXPECT_TRUE(multiplies(
      {quantize(a, true, false), quantize(b, true, true), garbage(a.rows, b.rows, kFp32)}, a, b));
}

TEST_P(EightBitTest, LinesOfZerosAndOfExtremeSizesKeepTheirValues) {
  for (const int64_t lines : {7, 8}) {
    HostMatrix a = varied_rows(5, 19);
    HostMatrix b = varied_rows(lines, 19);
    for (int64_t k = 0; k < a.cols; ++k) {
      a(0, k) = b(3, k) = 0;
      a(1, k) *= 0x1p-70;
      a(2, k) *= 0x1p100;
      a(3, k) *= 0x1p-110;
    }
    a(4, 0) = 448;  // The greatest that fp8 holds without a scale.
    check_products(a, b);
  }
}

TEST_P(EightBitTest, NanAndInfinitySpoilEveryProductWithTheirLineAndNoOther) {
  for (const int64_t lines : {7, 8}) {
    HostMatrix a = varied_rows(6, 40);
    HostMatrix b = varied_rows(lines, 40);
    a(1, 39) = b(6, 0) = kNan;
    a(4, 16) = kInfinity;
    b(2, 7) = -kInfinity;
    check_products(a, b);
  }
}

TEST_P(EightBitTest, ANanInAKernelsResultReachesItsPeaksAndItsProducts) {
  HostMatrix x = to_host(random(5, 24));
  x(3, 17) = kNan;
  const Matrix out = garbage(5, 24);
  const Matrix peaks = garbage(1, 24, kFp32);
  const Quantized rows = room(5, 24, false);
  backend().activation(
      {.in = to_device(x), .out = out, .byproducts = {nullptr, peaks.as<float>(), rows}});
  const HostMatrix found = to_host(peaks);
  for (int64_t c = 0; c < x.cols; ++c) EXPECT_EQ(std::isnan(found(0, c)), c == 17);
  const HostMatrix right = varied_rows(8, 24);
  EXPECT_TRUE(multiplies({rows, quantize(right, false, true), garbage(5, 8)}, to_host(out), right));
}

INSTANTIATE_TEST_SUITE_P(, EightBitTest, ::testing::Values(DType::kBfloat16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace troupe::compute::testing
