// Every kernel but attention, against plain loops.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;
constexpr DType kFp32 = DType::kFloat32;

// One element, odd sizes, sizes that suit wide loads, and enough work for several threads.
constexpr auto kSizes =
    std::to_array<std::pair<int64_t, int64_t>>({{1, 1}, {7, 37}, {19, 128}, {11, 1003}, {131, 72}});

template <class Function>
HostMatrix tabulate(int64_t rows, int64_t cols, const Function& value) {
  HostMatrix matrix(rows, cols);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < cols; ++c) matrix(r, c) = value(r, c);
  }
  return matrix;
}

template <class Function>
double sum_over(int64_t count, const Function& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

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
  float scale = 1;
};

class MatmulTest : public OpTest {
 protected:
  void check(const Product& p, MatmulArgs args, DType out_type, bool with_bias) {
    args.a = args.transpose_a ? random(p.k, p.m, type(), p.gap) : random(p.m, p.k, type(), p.gap);
    args.b = args.transpose_b ? random(p.n, p.k, type(), p.gap) : random(p.k, p.n, type(), p.gap);
    args.out =
        args.accumulate ? random(p.m, p.n, out_type, p.gap) : garbage(p.m, p.n, out_type, p.gap);
    if (with_bias) args.bias = random(1, p.n);
    if (p.scale != 1) args.scale = to_device(std::vector{p.scale});
    const HostMatrix a = to_host(args.a);
    const HostMatrix b = to_host(args.b);
    const HostMatrix before = args.accumulate ? to_host(args.out) : HostMatrix(p.m, p.n);
    const HostMatrix bias = with_bias ? to_host(args.bias) : HostMatrix(1, p.n);
    backend().matmul(args);
    EXPECT_TRUE(matches(args.out, tabulate(p.m, p.n,
                                           [&](auto r, auto c) {
                                             return before(r, c) + bias(0, c) +
                                                    p.scale * sum_over(p.k, [&](auto i) {
                                                      return (args.transpose_a ? a(i, r)
                                                                               : a(r, i)) *
                                                             (args.transpose_b ? b(c, i) : b(i, c));
                                                    });
                                           })))
        << "depth " << p.k << ", gap " << p.gap << ", scale " << p.scale;
  }

  static constexpr auto kProducts = std::to_array<Product>({{1, 1, 1},
                                                            {1, 9, 4},
                                                            {6, 1, 3},
                                                            {5, 7, 1},
                                                            {13, 37, 21},
                                                            {70, 67, 33},
                                                            {24, 80, 48},
                                                            {13, 37, 21, 3},
                                                            {24, 80, 48, 8},
                                                            {13, 37, 21, 0, 0.25F}});
};

TEST_P(MatmulTest, Forward) {
  for (const Product& product : kProducts) {
    for (const bool bias : {false, true}) check(product, {.transpose_b = true}, type(), bias);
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

TEST_P(OpTest, LooksUpEmbeddingsAndAddsUpRepeatedRows) {
  constexpr int64_t kTableRows = 9;
  for (const auto& [rows, cols] : kSizes) {
    std::vector<std::int32_t> ids(rows);
    std::vector<std::int32_t> order(rows);
    for (int i = 0; i < rows; ++i) ids[i] = (i * i + 3) % 7;
    std::iota(order.begin(), order.end(), 0);
    const std::vector<std::int32_t> positions = order;
    std::ranges::sort(order, {}, [&](int i) { return std::pair(ids[i], i); });
    EmbeddingArgs args{.table = random(kTableRows, cols),
                       .indices = {to_device(ids), to_device(order), rows},
                       .out = garbage(rows, cols)};
    const HostMatrix table = to_host(args.table);
    backend().embedding(args);
    EXPECT_TRUE(matches(args.out,
                        tabulate(rows, cols, [&](auto r, auto c) { return table(ids[r], c); }), 0));

    args.second_table = random(rows + 2, cols);
    args.second_indices = {to_device(positions), to_device(positions), rows};
    const HostMatrix second = to_host(args.second_table);
    backend().embedding(args);
    EXPECT_TRUE(matches(args.out, tabulate(rows, cols, [&](auto r, auto c) {
                          return table(ids[r], c) + second(r, c);
                        })));

    const EmbeddingBackwardArgs backward{random(rows, cols), args.indices,
                                         random(kTableRows, cols, kFp32)};
    const HostMatrix d_out = to_host(backward.d_out);
    HostMatrix d_table = to_host(backward.d_table);
    for (int64_t i = 0; i < rows * cols; ++i) d_table(ids[i / cols], i % cols) += d_out.values[i];
    backend().embedding_backward(backward);
    EXPECT_TRUE(matches(backward.d_table, d_table));
  }
}

class AddNormTest : public OpTest {
 protected:
  static constexpr float kEpsilon = 1e-2F;

  // With `stream`, there is a residual, and a gradient for the sum, and the sums accumulate.
  void check(int64_t rows, int64_t cols, float rate, bool stream) {
    const AddNormArgs args{stream ? random(rows, cols) : Matrix{},
                           random(rows, cols),
                           make_dropout(rate),
                           random(1, cols),
                           random(1, cols),
                           kEpsilon,
                           garbage(rows, cols),
                           garbage(rows, cols),
                           garbage(rows, 2, kFp32)};
    backend().add_norm(args);
    const HostMatrix residual = stream ? to_host(args.residual) : HostMatrix(rows, cols);
    const HostMatrix update = to_host(args.update);
    const HostMatrix mask =
        tabulate(rows, cols, [&](auto r, auto c) { return dropout_factor(rate, r, c); });
    EXPECT_TRUE(matches(args.sum, tabulate(rows, cols, [&](auto r, auto c) {
                          return residual(r, c) + update(r, c) * mask(r, c);
                        })));

    const HostMatrix sum = to_host(args.sum);
    const HostMatrix gain = to_host(args.gain);
    const HostMatrix bias = to_host(args.bias);
    const auto row_means = [&](const auto& term) {
      return tabulate(rows, 1,
                      [&](auto r, auto /*c*/) {
                        return sum_over(cols, [&](auto c) { return term(r, c); }) / cols;
                      })
          .values;
    };
    const auto mean = row_means(sum);
    const auto variance =
        row_means([&](auto r, auto c) { return std::pow(sum(r, c) - mean[r], 2); });
    const HostMatrix unit = tabulate(rows, cols, [&](auto r, auto c) {
      return (sum(r, c) - mean[r]) / std::sqrt(variance[r] + kEpsilon);
    });
    EXPECT_TRUE(matches(args.out, tabulate(rows, cols, [&](auto r, auto c) {
                          return unit(r, c) * gain(0, c) + bias(0, c);
                        })));

    const auto gradient_sum = [&] {
      return GradientSum{stream ? random(1, cols, kFp32) : garbage(1, cols, kFp32), stream};
    };
    const AddNormBackwardArgs backward{random(rows, cols),
                                       stream ? random(rows, cols) : Matrix{},
                                       args.sum,
                                       args.stats,
                                       args.gain,
                                       args.dropout,
                                       garbage(rows, cols),
                                       rate > 0 ? garbage(rows, cols) : Matrix{},
                                       gradient_sum(),
                                       gradient_sum()};
    const HostMatrix d_out = to_host(backward.d_out);
    const HostMatrix d_sum = stream ? to_host(backward.d_sum) : HostMatrix(rows, cols);
    HostMatrix d_gain = stream ? to_host(backward.d_gain.values) : HostMatrix(1, cols);
    HostMatrix d_bias = stream ? to_host(backward.d_bias.values) : HostMatrix(1, cols);
    backend().add_norm_backward(backward);

    const auto plain = row_means([&](auto r, auto c) { return d_out(r, c) * gain(0, c); });
    const auto weighted =
        row_means([&](auto r, auto c) { return d_out(r, c) * gain(0, c) * unit(r, c); });
    const HostMatrix d_x = tabulate(rows, cols, [&](auto r, auto c) {
      d_gain(0, c) += d_out(r, c) * unit(r, c);
      d_bias(0, c) += d_out(r, c);
      return d_sum(r, c) + (d_out(r, c) * gain(0, c) - plain[r] - unit(r, c) * weighted[r]) /
                               std::sqrt(variance[r] + kEpsilon);
    });
    EXPECT_TRUE(matches(backward.d_residual, d_x));
    EXPECT_TRUE(matches(backward.d_gain.values, d_gain));
    EXPECT_TRUE(matches(backward.d_bias.values, d_bias));
    if (rate > 0) {
      EXPECT_TRUE(
          matches(backward.d_update,
                  tabulate(rows, cols, [&](auto r, auto c) { return d_x(r, c) * mask(r, c); }), 2));
    }
  }
};

TEST_P(AddNormTest, WithAndWithoutAResidualAndDropout) {
  for (const auto& [rows, cols] : kSizes) {
    if (cols == 1) continue;  // Its gradient is exactly zero, which leaves no room to round.
    for (const bool stream : {false, true}) {
      for (const float rate : {0.0F, 0.25F}) check(rows, cols, rate, stream);
    }
  }
}

TROUPE_TEST_BOTH_TYPES(AddNormTest);

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST_P(OpTest, Gelu) {
  for (const auto& [rows, cols] : kSizes) {
    const Matrix in = to_device(
        tabulate(rows, cols, [](auto r, auto c) { return 5 * std::sin(1 + 3.0 * r + c); }));
    const Matrix out = garbage(rows, cols);
    const Matrix gradient = random(rows, cols);
    const HostMatrix x = to_host(in);
    const HostMatrix d_out = to_host(gradient);
    backend().activation({Activation::kGelu, in, out});
    backend().activation_backward({Activation::kGelu, in, gradient, gradient});
    EXPECT_TRUE(matches(out, tabulate(rows, cols, [&](auto r, auto c) { return gelu(x(r, c)); })));
    EXPECT_TRUE(matches(gradient, tabulate(rows, cols, [&](auto r, auto c) {
                          return d_out(r, c) * (gelu(x(r, c) + 1e-6) - gelu(x(r, c) - 1e-6)) / 2e-6;
                        })));
  }
}

TEST_P(OpTest, GeluIsFiniteFarOutAndKeepsNan) {
  HostMatrix x(1, 3);
  x.values = {-1024, 1024, std::nan("")};
  const Matrix in = to_device(x);
  const Matrix out = random(1, 3);
  x.values = {1, 1, 1};
  const Matrix gradient = to_device(x);
  backend().activation({Activation::kGelu, in, out});
  backend().activation_backward({Activation::kGelu, in, gradient, gradient});
  for (const auto& [result, high] : {std::pair{out, 1024.0}, {gradient, 1.0}}) {
    const HostMatrix y = to_host(result);
    EXPECT_NEAR(y(0, 0), 0, 1e-20);
    EXPECT_NEAR(y(0, 1), high, 1e-6 * high);
    EXPECT_TRUE(std::isnan(y(0, 2)));
  }
}

class CrossEntropyTest : public OpTest {
 protected:
  void check(int64_t rows, int64_t classes, int64_t cols) {
    // Far from zero, so that a softmax that does not subtract the maximum overflows.
    const Matrix logits = to_device(tabulate(rows, cols, [&](auto r, auto c) {
      return c < classes ? (r % 2 == 0 ? 100 : -100) + 6 * std::sin(r + 7.0 * c) : 1e4;
    }));
    std::vector<std::int32_t> targets(rows);
    std::vector<float> weights(rows);
    for (int r = 0; r < rows; ++r) {
      targets[r] = static_cast<int>(classes - 1 - (r * 5) % classes);
      weights[r] = static_cast<float>((r + 1) % 3) / 2;
    }
    const HostMatrix x = to_host(logits);
    const HostMatrix log_totals = tabulate(1, rows, [&](auto /*row*/, auto r) {
      return std::log(sum_over(classes, [&](auto c) { return std::exp(x(r, c)); }));
    });
    const HostMatrix gradient = tabulate(rows, cols, [&](auto r, auto c) {
      return c < classes
                 ? weights[r] * (std::exp(x(r, c) - log_totals(0, r)) - (c == targets[r] ? 1 : 0))
                 : 0;
    });
    for (const bool want_gradient : {false, true}) {
      const Matrix losses = garbage(1, rows, kFp32);
      backend().cross_entropy({logits, classes, to_device(targets), to_device(weights),
                               losses.as<float>(), want_gradient});
      if (classes == 1) {
        EXPECT_NEAR(to_host(losses)(0, 0), 0, 1e-5);
        continue;
      }
      EXPECT_TRUE(matches(losses, tabulate(1, rows, [&](auto /*row*/, auto r) {
                            return weights[r] * (log_totals(0, r) - x(r, targets[r]));
                          })));
      EXPECT_TRUE(matches(logits, want_gradient ? gradient : x, 2));
    }
  }
};

TEST_P(CrossEntropyTest, SkipsPaddingAndLeavesTheGradient) {
  for (const auto& [rows, classes] : kSizes) {
    check(rows, classes, classes);
    check(rows, classes, round_up(classes + 1, 64));
  }
}

TROUPE_TEST_BOTH_TYPES(CrossEntropyTest);

class AdamWTest : public OpTest {
 protected:
  static constexpr float kRate = 0.01F;
  static constexpr AdamWSettings kSettings{
      .beta1 = 0.8F, .beta2 = 0.9F, .eps = 1e-3F, .weight_decay = 2, .clip = 0.5F};

  // The third update, from a summed gradient of norm 12 over 4 targets.
  AdamWArgs prepare(int64_t count,
                    const StepTotals& totals = {.loss = 1, .weight = 4, .gradient_squares = 144}) {
    const Matrix second = to_device(
        tabulate(1, count + 1, [](auto /*r*/, auto c) { return 0.5 + std::sin(c) / 3; }), kFp32);
    UpdatePlan* plan = to_device(std::vector{UpdatePlan{.learning_rate = kRate, .updates = 2}});
    backend().plan_update(to_device(std::vector{totals}), kSettings, plan);
    // Odd counts also start at odd addresses, as a rank's share may.
    const int64_t shift = count % 2;
    const auto state = [&] { return random(1, count + 1, kFp32).as<float>() + shift; };
    return {state(),
            state(),
            second.as<float>() + shift,
            state(),
            count,
            type() == kFp32 ? Matrix{} : garbage(1, count + 1).slice_cols(shift, count),
            kSettings,
            plan};
  }

  static Matrix row(const float* values, int64_t count) {
    return Matrix::dense(const_cast<float*>(values), kFp32, 1, count);
  }
};

TEST_P(AdamWTest, ClipsCorrectsAndDecays) {
  for (const int64_t count : {1, 77, 512, 20011}) {
    const AdamWArgs args = prepare(count);
    HostMatrix w = to_host(row(args.weights, count));
    HostMatrix m = to_host(row(args.first_moments, count));
    HostMatrix v = to_host(row(args.second_moments, count));
    const HostMatrix gradients = to_host(row(args.gradients, count));
    for (int64_t i = 0; i < count; ++i) {
      const double g = gradients(0, i) / 4 * (0.5 / 3);
      m(0, i) = 0.8 * m(0, i) + 0.2 * g;
      v(0, i) = 0.9 * v(0, i) + 0.1 * g * g;
      w(0, i) =
          w(0, i) * (1 - 2 * kRate) - kRate * m(0, i) / (1 - std::pow(0.8, 3)) /
                                          (std::sqrt(v(0, i) / (1 - std::pow(0.9, 3))) + 1e-3);
    }
    backend().adamw(args);
    EXPECT_TRUE(matches(row(args.weights, count), w));
    EXPECT_TRUE(matches(row(args.first_moments, count), m));
    EXPECT_TRUE(matches(row(args.second_moments, count), v));
    if (args.rounded) {
      EXPECT_TRUE(matches(args.rounded, w));
    }
    const UpdatePlan plan = to_host(args.plan);
    EXPECT_EQ(plan.updates, 3);
    EXPECT_FLOAT_EQ(plan.gradient_norm, 3);
    EXPECT_EQ(plan.wrote_non_finite, 0);
  }
}

TEST_P(AdamWTest, ChangesNothingWithoutTargetsOrAfterANonFiniteSum) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const StepTotals& totals :
       {StepTotals{0, 0, 0}, StepTotals{std::nan(""), 4, 1}, StepTotals{1, 4, kInfinity}}) {
    const AdamWArgs args = prepare(77, totals);
    const HostMatrix before = to_host(row(args.weights, 77));
    backend().adamw(args);
    EXPECT_TRUE(matches(row(args.weights, 77), before, 0));
    EXPECT_NE(to_host(args.plan).skip, 0);
    EXPECT_EQ(to_host(args.plan).updates, 2);
  }
}

TEST_P(AdamWTest, FlagsAMomentThatOverflows) {
  AdamWArgs args = prepare(77);
  std::vector<float> gradients(77, 0.0F);
  gradients.back() = 1e30F;
  args.gradients = to_device(gradients);
  backend().adamw(args);
  EXPECT_NE(to_host(args.plan).wrote_non_finite, 0);
}

TROUPE_TEST_BOTH_TYPES(AdamWTest);

}  // namespace
}  // namespace troupe::compute::testing
