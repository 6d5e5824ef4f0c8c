// The optimizers, against plain loops.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <iterator>
#include <limits>

#include "compute/optim/adafactor.h"
#include "core/bfloat16.h"
#include "tests/compute/backend_under_test.h"
#include "tests/compute/op_fixture.h"
#include "tests/compute/thread_ranks.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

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

/// A fused matrix with padding rows, its fused bias, and a matrix that suits wide loads.
ParameterLayout small_layout(int ranks) {
  const std::vector<LogicalMatrix> parts = {{"q", {0, 70}}, {"k", {70, 75}}, {"v", {75, 83}}};
  ParameterLayout layout;
  ParameterGroup& first = layout.add_group("first");
  first.add({.name = "fused", .shape = {83, 7}, .parts = parts, .row_multiple = 8});
  first.add({.name = "bias", .shape = {83}, .parts = parts});
  layout.add_group("second").add({.name = "plain", .shape = {9, 136}});
  layout.lay_out(ranks);
  return layout;
}

double start_weight(int64_t at) { return static_cast<float>(std::sin(1.0 + at)); }

/// Grows and shrinks with the step, so that some updates are clipped and others are not. The rows
/// from 70 on are far smaller than the others, and one row gets no gradient at all.
double gradient_at(int64_t step, int64_t row, int64_t col) {
  const double size = (step % 3 == 0 ? 4 : 0.5) * (row < 70 ? 1 : 1e-3) * (1 + col % 3);
  return row == 2 ? 0 : static_cast<float>(size * std::sin(step * 1.7 + row * 0.61 + col * col));
}

constexpr int64_t kSteps = 10;
constexpr double kTargets = 4;
constexpr float kLearningRate = 0.05F;
constexpr float kDecay = 0.5F;

/// The paper's algorithm on one logical matrix or vector, in the form that transformers gives it.
struct PlainAdafactor {
  PlainAdafactor(const ParameterSpec& spec, Range part)
      : is_matrix(spec.is_matrix()),
        first_row(part.begin),
        weights(tabulate(
            part.size(), spec.row_size(),
            [&](auto r, auto c) { return start_weight((first_row + r) * spec.row_size() + c); })),
        by_row(weights.rows),
        by_column(weights.cols) {
    for (int64_t step = 1; step <= kSteps; ++step) advance(step);
  }

  void advance(int64_t step) {
    const int64_t rows = weights.rows;
    const int64_t cols = weights.cols;
    const auto g = [&](int64_t r, int64_t c) {
      return gradient_at(step, first_row + r, c) / kTargets;
    };
    const auto square = [&](int64_t r, int64_t c) { return g(r, c) * g(r, c) + 1e-30; };
    const double share = std::pow(step, -0.8);
    for (int64_t r = 0; r < rows; ++r) {
      by_row[r] =
          std::lerp(by_row[r], sum_over(cols, [&](auto c) { return square(r, c); }) / cols, share);
    }
    for (int64_t c = 0; c < cols; ++c) {
      by_column[c] = std::lerp(by_column[c],
                               sum_over(rows, [&](auto r) { return square(r, c); }) / rows, share);
    }
    const double mean = sum_over(rows, [&](auto r) { return by_row[r]; }) / rows;
    const HostMatrix update = tabulate(rows, cols, [&](auto r, auto c) {
      return g(r, c) / std::sqrt(is_matrix ? by_row[r] / mean * by_column[c] : by_row[r]);
    });
    const double rms =
        std::sqrt(sum_over(rows * cols, [&](auto i) { return std::pow(update.values[i], 2); }) /
                  (rows * cols));
    for (int64_t i = 0; i < rows * cols; ++i) {
      weights.values[i] -= kLearningRate * ((is_matrix ? kDecay * weights.values[i] : 0) +
                                            update.values[i] / std::max(1.0, rms));
    }
  }

  bool is_matrix;
  int64_t first_row;
  HostMatrix weights;
  std::vector<double> by_row;
  std::vector<double> by_column;
};

std::vector<double> expected_state(const ParameterSpec& spec, const std::string& slot) {
  std::vector<double> whole;
  for (const LogicalMatrix& part :
       spec.parts.empty() ? std::vector<LogicalMatrix>{{"", {0, spec.rows()}}} : spec.parts) {
    const PlainAdafactor plain(spec, part.rows);
    const auto& moments = slot == "v_column" ? plain.by_column : plain.by_row;
    std::ranges::copy(slot.empty() ? plain.weights.values : moments, std::back_inserter(whole));
  }
  return whole;
}

/// One rank's optimizer, given gradients with no model behind them.
class AdafactorRank {
 public:
  AdafactorRank(Backend& backend, DType precision, Sharding sharding)
      : backend_(backend),
        layout_(small_layout(backend.collectives().size())),
        arena_(backend),
        store_(backend, arena_, layout_, precision, sharding) {
    set_weights(start_weight);
  }

  void set_weights(const std::function<double(int64_t at)>& weight) {
    fill(&WeightStore::master_share, [&](const StatePiece& piece, int64_t row, int64_t col) {
      return weight(row * piece.row_size + col);
    });
  }

  UpdatePlan update(int64_t step, double gradient_factor = 1) {
    fill(&WeightStore::gradient_share, [&](const StatePiece&, int64_t row, int64_t col) {
      return gradient_factor * gradient_at(step, row, col);
    });
    const StepTotals totals{.weight = backend_.collectives().rank() == 0 ? kTargets : 0};
    backend_.upload(totals_.get(), std::as_bytes(std::span(&totals, 1)));
    backend_.upload(&device_plan()->learning_rate, std::as_bytes(std::span(&kLearningRate, 1)));
    backend_.run_repeatable(std::array{int64_t{1}}, [&] {
      optimizer_.update(reinterpret_cast<StepTotals*>(totals_.get()), device_plan());
    });
    UpdatePlan plan;
    backend_.download(std::as_writable_bytes(std::span(&plan, 1)), plan_.get());
    return plan;
  }

  /// Returns the numbers in this rank's state.
  int64_t expect_the_plain_state() {
    std::vector<StatePiece> pieces = optimizer_.state();
    std::ranges::copy(pieces_in(&WeightStore::master_share), std::back_inserter(pieces));
    int64_t count = 0;
    for (const StatePiece& piece : pieces) {
      const std::vector<double> whole = expected_state(*piece.parameter, piece.slot);
      const std::vector<float> got = read<float>(piece.matrix());
      for (std::size_t i = 0; i < got.size(); ++i, ++count) {
        const double wanted = whole.at(piece.rows.begin * piece.row_size + i);
        EXPECT_NEAR(got[i], wanted, 3e-6 * (piece.slot.empty() ? 1 : wanted))
            << piece.parameter->name << " " << piece.slot << " " << i;
        if (::testing::Test::HasFailure()) return 0;
      }
    }
    for (const ParameterGroup& group : layout_.groups()) {
      if (!store_.rounded_share(group)) continue;
      EXPECT_TRUE(std::ranges::equal(read<std::uint16_t>(store_.rounded_share(group)),
                                     read<float>(store_.master_share(group)), {}, {},
                                     [](float weight) { return Bfloat16::from(weight).bits; }));
    }
    return count;
  }

 private:
  using Share = Matrix (WeightStore::*)(const ParameterGroup&) const;

  [[nodiscard]] UpdatePlan* device_plan() const {
    return reinterpret_cast<UpdatePlan*>(plan_.get());
  }

  [[nodiscard]] std::vector<StatePiece> pieces_in(Share share) const {
    return owned_pieces(layout_, store_, backend_.collectives().rank(), "",
                        [&](const ParameterGroup& group) { return (store_.*share)(group).data; });
  }

  void fill(Share share, const std::function<double(const StatePiece&, int64_t, int64_t)>& value) {
    for (const StatePiece& piece : pieces_in(share)) {
      std::vector<float> values;
      for (int64_t at = piece.rows.begin * piece.row_size; at < piece.rows.end * piece.row_size;
           ++at) {
        values.push_back(
            static_cast<float>(value(piece, at / piece.row_size, at % piece.row_size)));
      }
      backend_.upload(piece.values, std::as_bytes(std::span(values)));
    }
  }

  template <class T>
  std::vector<T> read(const Matrix& matrix) {
    std::vector<T> values(matrix.size());
    backend_.download(std::as_writable_bytes(std::span(values)), matrix.data);
    return values;
  }

  Backend& backend_;
  ParameterLayout layout_;
  Arena arena_;
  WeightStore store_;
  Adafactor optimizer_{backend_, layout_, store_, {.weight_decay = kDecay, .clip = 0}};
  DeviceMemory totals_ = allocate_zeros(backend_, sizeof(StepTotals));
  DeviceMemory plan_ = allocate_zeros(backend_, sizeof(UpdatePlan));
};

// From transformers 5.27's Adafactor(lr=0.05, scale_parameter=False, relative_step=False), given
// each logical matrix or vector of the first group as a parameter of its own.
TEST(PlainAdafactor, AgreesWithTransformers) {
  const ParameterLayout layout = small_layout(1);
  const auto& parameters = layout.groups().front().parameters();
  const std::vector<double> matrix = expected_state(parameters[0].spec, "");
  const std::vector<double> bias = expected_state(parameters[1].spec, "");
  for (const auto& [got, wanted] : {std::pair{matrix[0], 0.6747383},
                                    {matrix[489], -0.0210344},
                                    {matrix[490], 0.4871984},
                                    {matrix[524], -0.3278641},
                                    {bias[0], 0.8703749},
                                    {bias[69], 0.7157062},
                                    {bias[70], 0.8011792},
                                    {bias[74], -0.3022075}}) {
    EXPECT_NEAR(got, wanted, 1e-6);
  }
}

using AdafactorTest = OpTest;

/// The weights, the rows' moments, and the columns' of three logical matrices and one more.
constexpr int64_t kStateSize = (83 * 7 + 83 + 9 * 136) + (83 + 83 + 9) + (3 * 7 + 136);

TEST_P(AdafactorTest, FollowsThePlainAlgorithmAndPassesOverANonFiniteStep) {
  AdafactorRank rank(backend(), type(), Sharding::kOptimizer);
  for (int64_t step = 1; step <= kSteps; ++step) {
    EXPECT_EQ(rank.update(step).wrote_non_finite, 0);
    if (step == 4) {
      EXPECT_NE(rank.update(step, std::nan("")).skip, 0);
    }
  }
  EXPECT_EQ(rank.expect_the_plain_state(), kStateSize);
}

TEST_P(AdafactorTest, GivesTheSameOnTwoRanksOrThreeWithOneOwnerForEachNumber) {
  const bool wide = type() == kFp32;
  std::atomic<int64_t> count = 0;
  run_on_ranks(wide ? 2 : 3, [&](Communicator& communicator) {
    const auto device = open_backend_under_test(communicator);
    AdafactorRank rank(*device, type(), wide ? Sharding::kFull : Sharding::kOptimizer);
    for (int64_t step = 1; step <= kSteps; ++step) rank.update(step);
    count += rank.expect_the_plain_state();
  });
  EXPECT_EQ(count, kStateSize);
}

TEST_P(AdafactorTest, StaysFiniteWithNoGradientOrAHugeOneAndFlagsAWeightThatIsNot) {
  AdafactorRank rank(backend(), type(), Sharding::kOptimizer);
  EXPECT_EQ(rank.update(1, 0).wrote_non_finite, 0);
  EXPECT_EQ(rank.update(2, 1e12).wrote_non_finite, 0);
  rank.set_weights([](int64_t at) { return at == 600 ? std::nan("") : 0; });
  EXPECT_NE(rank.update(3).wrote_non_finite, 0);
}

TROUPE_TEST_BOTH_TYPES(AdafactorTest);

}  // namespace
}  // namespace troupe::compute::testing
