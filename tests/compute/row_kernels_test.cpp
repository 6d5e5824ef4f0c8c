// Norms, activations and the loss, against plain loops.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

class AddNormTest : public OpTest {
 protected:
  static constexpr float kEpsilon = 1e-2F;

  // With `stream`, there is a residual, and a gradient for the sum, and the sums accumulate.
  void check(int64_t rows, int64_t cols, float rate, bool stream, bool centered) {
    const AddNormArgs args{stream ? random(rows, cols) : Matrix{},
                           random(rows, cols),
                           make_dropout(rate),
                           random(1, cols),
                           centered ? random(1, cols) : Matrix{},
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
    const HostMatrix bias = centered ? to_host(args.bias) : HostMatrix(1, cols);
    const auto row_means = [&](const auto& term) {
      return tabulate(rows, 1,
                      [&](auto r, auto /*c*/) {
                        return sum_over(cols, [&](auto c) { return term(r, c); }) / cols;
                      })
          .values;
    };
    const auto mean = centered ? row_means(sum) : std::vector<double>(rows);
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
                                       centered ? gradient_sum() : GradientSum{}};
    const HostMatrix d_out = to_host(backward.d_out);
    const HostMatrix d_sum = stream ? to_host(backward.d_sum) : HostMatrix(rows, cols);
    HostMatrix d_gain = stream ? to_host(backward.d_gain.values) : HostMatrix(1, cols);
    HostMatrix d_bias = stream && centered ? to_host(backward.d_bias.values) : HostMatrix(1, cols);
    backend().add_norm_backward(backward);

    const auto plain =
        row_means([&](auto r, auto c) { return centered ? d_out(r, c) * gain(0, c) : 0; });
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
    if (centered) {
      EXPECT_TRUE(matches(backward.d_bias.values, d_bias));
    }
    if (rate > 0) {
      EXPECT_TRUE(
          matches(backward.d_update,
                  tabulate(rows, cols, [&](auto r, auto c) { return d_x(r, c) * mask(r, c); }), 2));
    }
  }
};

TEST_P(AddNormTest, LayerAndRmsWithAndWithoutAResidualAndDropout) {
  for (const auto& [rows, cols] : kSizes) {
    if (cols == 1) continue;  // Its gradient is exactly zero, which leaves no room to round.
    for (const bool stream : {false, true}) {
      for (const float rate : {0.0F, 0.25F}) {
        check(rows, cols, rate, stream, /*centered=*/true);
        check(rows, cols, rate, stream, /*centered=*/false);
      }
    }
  }
}

TROUPE_TEST_BOTH_TYPES(AddNormTest);

class HeadNormTest : public OpTest {
 protected:
  static constexpr float kEpsilon = 1e-2F;

  void check(int64_t rows, int64_t heads, int64_t size, int64_t gap, bool accumulate) {
    const int64_t cols = heads * size;
    const HeadNormArgs args{random(rows, cols, type(), gap), random(1, size), kEpsilon,
                            garbage(rows, cols, type(), 2 * gap)};
    const HeadNormBackwardArgs backward{
        args.in,
        args.gain,
        kEpsilon,
        random(rows, cols, type(), 3 * gap),
        garbage(rows, cols, type(), 4 * gap),
        {accumulate ? random(1, size, kFp32) : garbage(1, size, kFp32), accumulate}};
    const HostMatrix x = to_host(args.in);
    const HostMatrix gain = to_host(args.gain);
    const HostMatrix d_out = to_host(backward.d_out);
    HostMatrix d_gain = accumulate ? to_host(backward.d_gain.values) : HostMatrix(1, size);
    backend().head_norm(args);
    backend().head_norm_backward(backward);

    HostMatrix out(rows, cols);
    HostMatrix d_in(rows, cols);
    for (int64_t head = 0; head < rows * heads; ++head) {
      const double* in = &x.values[head * size];
      const double* d = &d_out.values[head * size];
      const double root =
          std::sqrt(sum_over(size, [&](auto c) { return in[c] * in[c]; }) / size + kEpsilon);
      const double d_root =
          -sum_over(size, [&](auto c) { return d[c] * gain(0, c) * in[c]; }) / (root * root);
      for (int64_t c = 0; c < size; ++c) {
        out.values[head * size + c] = in[c] / root * gain(0, c);
        d_in.values[head * size + c] = d[c] * gain(0, c) / root + d_root * in[c] / (size * root);
        d_gain(0, c) += d[c] * in[c] / root;
      }
    }
    EXPECT_TRUE(matches(args.out, out));
    EXPECT_TRUE(matches(backward.d_in, d_in));
    EXPECT_TRUE(matches(backward.d_gain.values, d_gain));
  }
};

TEST_P(HeadNormTest, NormsEachHeadOfStridedRows) {
  check(1, 1, 2, 0, false);
  check(7, 3, 37, 5, true);
  check(5, 2, 136, 8, false);
  check(3, 2, 1003, 0, false);
  check(131, 5, 16, 0, true);
}

TROUPE_TEST_BOTH_TYPES(HeadNormTest);

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double activate(Activation kind, double x) {
  if (kind == Activation::kGelu) return gelu(x);
  if (kind == Activation::kRelu) return std::max(x, 0.0);
  return kind == Activation::kSilu ? x / (1 + std::exp(-x)) : x;
}

constexpr std::array kActivations = {Activation::kGelu, Activation::kRelu, Activation::kSilu,
                                     Activation::kIdentity};

class ActivationTest : public OpTest {
 protected:
  void check(Activation kind, int64_t rows, int64_t cols, bool gated, float rate, float scale) {
    const Matrix in = to_device(tabulate(rows, gated ? 2 * cols : cols, [](auto r, auto c) {
      return 5 * std::sin(1 + 3.0 * r + c);
    }));
    const Matrix out = garbage(rows, cols);
    const Matrix gradient = random(rows, cols);
    const Matrix d_in = gated ? garbage(rows, in.cols) : gradient;
    const HostMatrix x = to_host(in);
    const HostMatrix d_out = to_host(gradient);
    backend().activation({kind, in, out, make_dropout(rate), scale});
    backend().activation_backward({kind, in, gradient, d_in, make_dropout(rate), scale});

    HostMatrix y(rows, cols);
    HostMatrix d_x(rows, in.cols);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < cols; ++c) {
        const double factor = scale * dropout_factor(rate, r, c);
        const double gate = gated ? x(r, cols + c) : 1;
        const double value = activate(kind, x(r, c));
        const double slope =
            (activate(kind, x(r, c) + 1e-6) - activate(kind, x(r, c) - 1e-6)) / 2e-6;
        y(r, c) = factor * value * gate;
        d_x(r, c) = factor * d_out(r, c) * slope * gate;
        if (gated) d_x(r, cols + c) = factor * d_out(r, c) * value;
      }
    }
    SCOPED_TRACE(static_cast<int>(kind));
    EXPECT_TRUE(matches(out, y));
    EXPECT_TRUE(matches(d_in, d_x));
  }
};

TEST_P(ActivationTest, PlainAndInPlace) {
  for (const auto& [rows, cols] : kSizes) {
    for (const Activation kind : kActivations) check(kind, rows, cols, false, 0, 1);
  }
}

TEST_P(ActivationTest, GatedDroppedOrScaled) {
  for (const Activation kind : kActivations) {
    for (const auto& [rows, cols] : {kSizes[1], kSizes[2]}) {
      check(kind, rows, cols, true, 0, 1);
      check(kind, rows, cols, false, 0.25F, 1);
      check(kind, rows, cols, false, 0, 0.75F);
    }
    check(kind, 131, 76, true, 0.25F, 3);
  }
}

TEST_P(ActivationTest, IsFiniteFarOutAndKeepsNan) {
  for (const Activation kind : {Activation::kGelu, Activation::kRelu, Activation::kSilu}) {
    HostMatrix x(1, 3);
    x.values = {-1024, 1024, std::nan("")};
    const Matrix in = to_device(x);
    const Matrix out = random(1, 3);
    x.values = {1, 1, 1};
    const Matrix gradient = to_device(x);
    backend().activation({kind, in, out});
    backend().activation_backward({kind, in, gradient, gradient});
    for (const auto& [result, high] : {std::pair{out, 1024.0}, {gradient, 1.0}}) {
      const HostMatrix y = to_host(result);
      EXPECT_NEAR(y(0, 0), 0, 1e-20);
      EXPECT_NEAR(y(0, 1), high, 1e-6 * high);
    }
    EXPECT_TRUE(std::isnan(to_host(out)(0, 2)));
    // ReLU's slope is a comparison.
    EXPECT_TRUE(kind == Activation::kRelu || std::isnan(to_host(gradient)(0, 2)));
  }
}

TROUPE_TEST_BOTH_TYPES(ActivationTest);

class CrossEntropyTest : public OpTest {
 protected:
  void check(int64_t rows, int64_t classes, int64_t cols, float smoothing = 0) {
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
    const auto wanted = [&](int64_t r, int64_t c) {
      return c == targets[r] ? 1.0 - smoothing : smoothing / (classes - 1.0);
    };
    const HostMatrix gradient = tabulate(rows, cols, [&](auto r, auto c) {
      return c < classes ? weights[r] * (std::exp(x(r, c) - log_totals(0, r)) - wanted(r, c)) : 0;
    });
    for (const bool want_gradient : {false, true}) {
      const Matrix losses = garbage(1, rows, kFp32);
      backend().cross_entropy({logits, classes, to_device(targets), to_device(weights),
                               losses.as<float>(), want_gradient, smoothing});
      if (classes == 1) {
        EXPECT_NEAR(to_host(losses)(0, 0), 0, 1e-5);
        continue;
      }
      EXPECT_TRUE(matches(
          losses, tabulate(1, rows, [&](auto /*row*/, auto r) {
            return weights[r] * sum_over(classes, [&](auto c) {
                     const double share = wanted(r, c);
                     return share > 0 ? share * (std::log(share) + log_totals(0, r) - x(r, c)) : 0;
                   });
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

TEST_P(CrossEntropyTest, SmoothsTheTargetOverTheRealClasses) {
  for (const auto& [rows, classes] : kSizes) {
    if (classes == 1) continue;
    check(rows, classes, classes, 0.1F);
    check(rows, classes, round_up(classes + 1, 64), 0.3F);
  }
}

TEST_P(CrossEntropyTest, RanksEachTargetAndGivesTiesToTheLowerId) {
  for (const auto& [rows, size] : kSizes) {
    const int64_t classes = size;
    const HostMatrix x = tabulate(rows, round_up(classes + 1, 8), [&](auto r, auto c) {
      return c < classes ? (r + c * c) % 11 - 5 : 50;
    });
    std::vector<std::int32_t> targets(rows);
    for (int r = 0; r < rows; ++r) targets[r] = static_cast<int>((r * 97 + 2) % classes);
    std::int32_t* ranks = to_device(std::vector<std::int32_t>(rows, -1));
    backend().cross_entropy({.logits = to_device(x),
                             .classes = classes,
                             .targets = to_device(targets),
                             .weights = to_device(std::vector<float>(rows, 1)),
                             .losses = garbage(1, rows, kFp32).as<float>(),
                             .ranks = ranks});
    for (int64_t r = 0; r < rows; ++r) {
      const auto place = [&](int64_t c) { return std::pair(-x(r, c), c); };
      EXPECT_EQ(to_host(ranks + r),
                sum_over(classes, [&](auto c) { return place(c) < place(targets[r]); }));
    }
  }
}

TROUPE_TEST_BOTH_TYPES(CrossEntropyTest);

}  // namespace
}  // namespace troupe::compute::testing
