// The kernels that know where a token is in its sequence, against plain loops.
#include <algorithm>
#include <cmath>
#include <complex>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

TEST_P(OpTest, SinusoidsReachFarPositions) {
  for (const auto& [rows, cols] :
       {std::pair<int64_t, int64_t>{1, 2}, {7, 37}, {19, 24}, {131, 72}}) {
    const int64_t count = cols / 2;
    std::vector<std::int32_t> positions(rows);
    for (int r = 0; r < rows; ++r) positions[r] = r % 2 * 999'000 + r;
    for (const bool with_base : {false, true}) {
      const SinusoidArgs args{to_device(positions), random(1, count, kFp32),
                              with_base ? random(rows, cols) : Matrix{},
                              with_base ? random(1, cols) : Matrix{}, garbage(rows, cols)};
      const HostMatrix frequencies = to_host(args.frequencies);
      HostMatrix expected = with_base ? to_host(args.base) : HostMatrix(rows, cols);
      const HostMatrix bias = with_base ? to_host(args.bias) : HostMatrix(1, cols);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0; c < cols; ++c) expected(r, c) += bias(0, c);
        for (int64_t i = 0; i < count; ++i) {
          const double angle = static_cast<float>(positions[r] * frequencies(0, i));
          expected(r, i) += std::sin(angle);
          expected(r, count + i) += std::cos(angle);
        }
      }
      backend().sinusoids(args);
      EXPECT_TRUE(matches(args.out, expected));
    }
  }
}

TEST_P(OpTest, RotaryTurnsEachHeadEitherWay) {
  for (const auto& [rows, heads, half, gap] : std::to_array<std::array<int64_t, 4>>(
           {{1, 1, 1, 0}, {7, 3, 19, 5}, {5, 2, 12, 8}, {131, 3, 16, 24}})) {
    for (const bool inverse : {false, true}) {
      const RotaryArgs args{random(rows, heads * 2 * half, type(), gap),
                            random(rows, 2 * half, kFp32), inverse};
      const HostMatrix angles = to_host(args.angles);
      HostMatrix expected = to_host(args.values);
      for (int64_t point = 0; point < rows * heads * half; ++point) {
        const int64_t r = point / (heads * half);
        const int64_t i = point % half;
        double& x = expected.values[2 * point - i];
        double& y = expected.values[2 * point - i + half];
        const std::complex turn(angles(r, half + i), angles(r, i));
        const std::complex turned = std::complex(x, y) * (inverse ? std::conj(turn) : turn);
        x = turned.real();
        y = turned.imag();
      }
      backend().rotary(args);
      EXPECT_TRUE(matches(args.values, expected));
    }
  }
}

class RelativeBiasTest : public OpTest {
 protected:
  static int bucket(int64_t key_minus_query, bool bidirectional) {
    if (key_minus_query > 0 && !bidirectional) return 0;
    const int64_t distance = std::abs(key_minus_query);
    const auto reached = std::ranges::count_if(std::array{1, 2, 5, 17},
                                               [&](int start) { return distance >= start; });
    return static_cast<int>(reached) + (key_minus_query > 0 ? 5 : 0);
  }

  void check(int64_t heads, int64_t queries, int64_t keys, bool bidirectional, bool accumulate) {
    const RelativeBuckets buckets{bidirectional, 5, {0, 1, 2, 5, 17}};
    const int64_t rows = bidirectional ? 10 : 5;
    const RelativeBiasArgs args{random(rows, heads), buckets, garbage(heads * queries, keys)};
    const RelativeBiasBackwardArgs backward{
        random(heads * queries, keys, kFp32),
        buckets,
        {accumulate ? random(rows, heads, kFp32) : garbage(rows, heads, kFp32), accumulate}};
    const HostMatrix table = to_host(args.table);
    const HostMatrix d_bias = to_host(backward.d_bias);
    HostMatrix d_table = accumulate ? to_host(backward.d_table.values) : HostMatrix(rows, heads);
    backend().relative_bias(args);
    backend().relative_bias_backward(backward);
    const HostMatrix bias = tabulate(heads * queries, keys, [&](auto r, auto key) {
      const int row = bucket(key - (r % queries + keys - queries), bidirectional);
      d_table(row, r / queries) += d_bias(r, key);
      return table(row, r / queries);
    });
    EXPECT_TRUE(matches(args.bias, bias, 0));
    EXPECT_TRUE(matches(backward.d_table.values, d_table));
  }
};

TEST_P(RelativeBiasTest, SpreadsTheTableAndGathersItsGradient) {
  for (const bool bidirectional : {false, true}) {
    check(1, 1, 1, bidirectional, false);
    check(3, 1, 23, bidirectional, true);
    check(2, 37, 37, bidirectional, false);
    check(3, 45, 72, bidirectional, true);
  }
}

TROUPE_TEST_BOTH_TYPES(RelativeBiasTest);

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// Step 1 of segments of which two have ended before it, one ends at it, and two go on.
class LstmTest : public OpTest {
 protected:
  static constexpr int64_t kSegments = 5;
  static constexpr int64_t kTokens = 11;

  LstmStep step(bool reversed) {
    return {{to_device(std::vector{0, 5, 5, 7, 8, 11}), kSegments, 5}, 1, reversed};
  }
  /// The segments that take the step, with their rows.
  static std::array<std::pair<int, int>, 3> active(bool reversed) {
    return {{{0, reversed ? 3 : 1}, {2, reversed ? 5 : 6}, {4, 9}}};
  }

  void check_forward(int64_t width, bool reversed) {
    const LstmStepArgs args{
        step(reversed),           random(kTokens, 4 * width),      random(kSegments, 4 * width),
        random(kSegments, width), random(kSegments, width, kFp32), random(kTokens, width),
        random(kTokens, width),   random(kTokens, width, kFp32)};
    const HostMatrix recurrent = to_host(args.recurrent);
    HostMatrix gates = to_host(args.gates);
    HostMatrix hidden = to_host(args.hidden);
    HostMatrix cell = to_host(args.cell);
    HostMatrix out = to_host(args.out);
    HostMatrix hidden_before = to_host(args.hidden_before);
    HostMatrix cell_before = to_host(args.cell_before);
    for (const auto& [s, r] : active(reversed)) {
      for (int64_t c = 0; c < 4 * width; ++c) {
        const double sum = gates(r, c) + recurrent(s, c);
        gates(r, c) = c / width == 2 ? std::tanh(sum) : logistic(sum);
      }
      for (int64_t c = 0; c < width; ++c) {
        hidden_before(r, c) = hidden(s, c);
        cell_before(r, c) = cell(s, c);
        cell(s, c) = gates(r, width + c) * cell(s, c) + gates(r, c) * gates(r, 2 * width + c);
        out(r, c) = hidden(s, c) = gates(r, 3 * width + c) * std::tanh(cell(s, c));
      }
    }
    backend().lstm_step(args);
    EXPECT_TRUE(matches(args.gates, gates));
    EXPECT_TRUE(matches(args.hidden, hidden));
    EXPECT_TRUE(matches(args.cell, cell));
    EXPECT_TRUE(matches(args.out, out));
    EXPECT_TRUE(matches(args.hidden_before, hidden_before, 0));
    EXPECT_TRUE(matches(args.cell_before, cell_before, 0));
  }

  /// Of the three terms of the hidden state's gradient, the one numbered `absent` is left out.
  void check_backward(int64_t width, bool reversed, int absent) {
    const auto term = [&](int number, int64_t rows) {
      return number == absent ? Matrix{} : random(rows, width);
    };
    const auto values = [&](const Matrix& m) {
      return m ? to_host(m) : HostMatrix(kTokens, width);
    };
    const LstmStepBackwardArgs args{step(reversed),
                                    random(kTokens, 4 * width),
                                    random(kTokens, width, kFp32),
                                    term(0, kTokens),
                                    term(1, kSegments),
                                    term(2, kSegments),
                                    random(kSegments, width, kFp32),
                                    random(kTokens, 4 * width),
                                    garbage(kSegments, 4 * width)};
    const HostMatrix gates = to_host(args.gates);
    const HostMatrix cell_before = to_host(args.cell_before);
    const HostMatrix d_out = values(args.d_out);
    HostMatrix d_cell = to_host(args.d_cell);
    HostMatrix d_gates = to_host(args.d_gates);
    HostMatrix d_recurrent(kSegments, 4 * width);
    for (const auto& [s, r] : active(reversed)) {
      const HostMatrix d_later = values(s == 2 ? args.d_last_hidden : args.d_next_hidden);
      for (int64_t c = 0; c < width; ++c) {
        const double i = gates(r, c);
        const double f = gates(r, width + c);
        const double g = gates(r, 2 * width + c);
        const double o = gates(r, 3 * width + c);
        const double cell = f * cell_before(r, c) + i * g;
        const double d_hidden = d_out(r, c) + d_later(s, c);
        const double d = d_cell(s, c) + d_hidden * o / std::pow(std::cosh(cell), 2);
        d_recurrent(s, c) = d * g * i * (1 - i);
        d_recurrent(s, width + c) = d * cell_before(r, c) * f * (1 - f);
        d_recurrent(s, 2 * width + c) = d * i * (1 - g * g);
        d_recurrent(s, 3 * width + c) = d_hidden * std::tanh(cell) * o * (1 - o);
        d_cell(s, c) = d * f;
      }
      for (int64_t c = 0; c < 4 * width; ++c) d_gates(r, c) = d_recurrent(s, c);
    }
    backend().lstm_step_backward(args);
    EXPECT_TRUE(matches(args.d_cell, d_cell));
    EXPECT_TRUE(matches(args.d_gates, d_gates));
    EXPECT_TRUE(matches(args.d_recurrent, d_recurrent));
  }
};

TEST_P(LstmTest, StepsOnlyTheSegmentsThatHaveNotEnded) {
  for (const int64_t width : {1, 10, 37, 520}) {
    for (const bool reversed : {false, true}) {
      check_forward(width, reversed);
      for (const int absent : {-1, 0, 1, 2}) check_backward(width, reversed, absent);
    }
  }
}

TROUPE_TEST_BOTH_TYPES(LstmTest);

}  // namespace
}  // namespace troupe::compute::testing
