// Muon in a real learner, with made-up gradients in place of the model's.
#include "tests/compute/golden/muon.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <mutex>

#include "compute/network.h"
#include "compute/optim/muon_jobs.h"
#include "compute/optim/newton_schulz.h"
#include "compute/optim/schedule.h"
#include "compute/parallel/counting_backend.h"
#include "tests/compute/backend_under_test.h"
#include "tests/compute/op_fixture.h"
#include "tests/compute/thread_ranks.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;
/// Whole tensors, by parameter and slot.
using State = std::map<std::pair<std::string, std::string>, std::vector<float>>;

constexpr int kSteps = 4;

float pattern(double phase, int64_t at) {
  return static_cast<float>(std::sin(phase + 0.37 * static_cast<double>(at * at)));
}

LearnerOptions options_for(DType precision, float clip, Sharding sharding = Sharding::kOptimizer) {
  LearnerOptions options{.model = {"llama", 1, 16, 2, 1, 37, 11, 4},
                         .precision = precision,
                         .optimizer = {.weight_decay = 0.5F, .clip = clip},
                         .sharding = sharding,
                         .optimizer_kind = OptimizerKind::kMuon,
                         .muon = {.momentum = 0.9F}};
  options.model.activation = MlpKind::kSwiglu;
  return options;
}

class MuonRank {
 public:
  MuonRank(Backend& backend, const LearnerOptions& options)
      : backend_(backend), learner_(backend, options) {
    learner_.initialize();
    for (const StatePiece& piece : learner_.state()) {
      if (piece.slot.empty()) fill(piece, 0, 1);
    }
    learner_.adopt_state(0);
  }

  StepResult step(int number, float factor = 1, double rate = 0.05) {
    learner_.accumulate(batch(), {.step = number});
    for (const StatePiece& piece : learner_.gradients()) {
      fill(piece, number * number, factor * static_cast<float>(number));
    }
    learner_.update(rate);
    return learner_.finish_step();
  }

  double loss() { return learner_.evaluate(batch()).loss; }

  /// Rounds the working weights afresh from the master weights.
  void readopt() { learner_.adopt_state(learner_.update_count()); }

  void add_to(State& state) {
    for (const StatePiece& piece : learner_.state()) {
      std::vector<float>& whole = state[{piece.parameter->name, piece.slot}];
      whole.resize(element_count(piece.parameter->shape));
      const std::span own = std::span(whole).subspan(piece.rows.begin * piece.row_size,
                                                     piece.rows.size() * piece.row_size);
      backend_.download(std::as_writable_bytes(own), piece.values);
    }
  }

  State state() {
    State state;
    add_to(state);
    return state;
  }

 private:
  [[nodiscard]] Batch batch() const {
    Batch batch;
    if (backend_.collectives().rank() != 0) return batch;
    batch.tokens = batch.targets = batch.positions = {0, 1, 2, 3};
    batch.loss_weights.assign(4, 1);
    batch.segment_offsets.push_back(4);
    return batch;
  }

  void fill(const StatePiece& piece, double phase, float factor) {
    std::vector<float> values;
    for (auto at = piece.rows.begin * piece.row_size; at < piece.rows.end * piece.row_size; ++at) {
      values.push_back(factor * pattern(phase, at));
    }
    backend_.upload(piece.values, std::as_bytes(std::span(values)));
  }

  Backend& backend_;
  Learner learner_;
};

/// As the golden values sample them.
std::vector<double> changes_in(const State& state) {
  std::vector<double> sample;
  int64_t seen = 0;
  for (const auto& [key, values] : state) {
    for (int64_t at = 0; key.second.empty() && at < std::ssize(values); ++at) {
      if (seen++ % 23 == 0) sample.push_back(double{values[at]} - pattern(0, at));
    }
  }
  return sample;
}

double distance(const std::vector<double>& a, const std::vector<double>& b) {
  return std::sqrt(sum_over(std::ssize(a), [&](auto i) { return std::pow(a[i] - b.at(i), 2); }));
}

using MuonTest = OpTest;

TEST_P(MuonTest, FollowsPyTorchAndPassesOverANonFiniteStep) {
  MuonRank rank(backend(), options_for(type(), 25));
  for (int step = 1; step <= kSteps; ++step) {
    EXPECT_TRUE(rank.step(step).applied);
    const State before = rank.state();
    const StepResult skipped = rank.step(step, std::nanf(""));
    EXPECT_TRUE(!skipped.applied && skipped.state_is_finite);
    EXPECT_TRUE(rank.state() == before);
  }
  const std::vector<double> changes = changes_in(rank.state());
  if (type() == kFp32) {
    EXPECT_THAT(changes, ::testing::Pointwise(::testing::DoubleNear(2e-5), kExactChanges));
  } else {
    // PyTorch's own rounding is the yardstick.
    EXPECT_LT(distance(changes, kExactChanges), 1.5 * distance(kTorchChanges, kExactChanges));
  }
  const double loss = rank.loss();
  rank.readopt();
  EXPECT_EQ(rank.loss(), loss);
}

TEST_P(MuonTest, GivesTheSameBitsOnAnyNumberOfRanks) {
  const auto train = [](int ranks, Sharding sharding) {
    State state;
    std::mutex mutex;
    run_on_ranks(ranks, [&](Communicator& communicator) {
      const auto device = open_backend_under_test(communicator);
      MuonRank rank(*device, options_for(type(), 0, sharding));
      for (int step = 1; step <= 3; ++step) rank.step(step);
      const std::scoped_lock lock(mutex);
      rank.add_to(state);
    });
    return state;
  };
  const State alone = train(1, Sharding::kOptimizer);
  const auto expect_the_same = [&](const State& state) {
    ASSERT_EQ(state.size(), alone.size());
    for (const auto& [key, values] : alone) {
      EXPECT_TRUE(state.at(key) == values) << key.first << " " << key.second;
    }
  };
  expect_the_same(train(2, Sharding::kFull));
  // Eight ranks are more than the matrices.
  expect_the_same(train(backend().info().is_host ? 8 : 3, Sharding::kOptimizer));
}

TEST_P(MuonTest, StaysFiniteWithNoGradientOrAHugeOneAndFlagsAWeightThatIsNot) {
  LearnerOptions options = options_for(type(), 0);
  MuonRank rank(backend(), options);
  EXPECT_TRUE(rank.step(1, 0).state_is_finite);
  EXPECT_TRUE(rank.step(2, 1e15F).state_is_finite);
  // Only the hidden matrices overflow.
  options.muon.scale = 1e30F;
  EXPECT_FALSE(MuonRank(backend(), options).step(1, 1, 1e20).state_is_finite);
}

// Real gradients are close to a low rank, which is where runs on the Gram matrix could diverge.
TEST_P(MuonTest, KeepsTheSingularValuesOfALowRankMatrixNearOne) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kCols = 96;
  const NewtonSchulz newton(backend(), type(), {kRows * kCols, kRows}, 9);
  for (const double noise : {0.0, 1e-3, 3e-2}) {
    const HostMatrix x = to_host(
        newton.run(backend(), to_device(tabulate(kRows, kCols, [&](auto r, auto c) {
                     return pattern(1, r) * pattern(2, c) + noise * pattern(3, r * kCols + c);
                   }))));
    // Power iteration on X X^T.
    std::vector<double> vector(kRows, 1);
    double norm = 0;
    for (int round = 0; round < 30; ++round) {
      const HostMatrix across = tabulate(1, kCols, [&](auto, auto c) {
        return sum_over(kRows, [&](auto r) { return x(r, c) * vector[r]; });
      });
      for (int64_t r = 0; r < kRows; ++r) {
        vector[r] = sum_over(kCols, [&](auto c) { return x(r, c) * across(0, c); });
      }
      norm = distance(vector, std::vector<double>(kRows));
      for (double& value : vector) value /= norm;
    }
    EXPECT_THAT(std::sqrt(norm), ::testing::DoubleNear(0.95, 0.3)) << noise;
  }
}

TROUPE_TEST_BOTH_TYPES(MuonTest);

LearnerOptions preset_options(const std::string& preset) {
  LearnerOptions options{.model = presets().find(preset).model,
                         .optimizer_kind = OptimizerKind::kMuon};
  options.model.vocab = 256;
  return options;
}

TEST(Muon, TakesEveryMatrixButTheTablesAndTheOutputLayer) {
  for (const char* preset :
       {"tiny", "qwen3-8b", "t5-v1.1-small", "transformer_tiny", "lstm_seq2seq"}) {
    const auto backend = make_counting_backend({}, 0, 1);
    const Learner learner(*backend, preset_options(preset));
    for (const ParameterSpec* spec : learner.parameters()) {
      const bool in_a_layer = spec->name.find("blocks/") != std::string::npos ||
                              spec->name.find("layers/") != std::string::npos;
      EXPECT_EQ(learner.slots(*spec).front().name,
                in_a_layer && spec->is_matrix() ? "momentum" : "m")
          << spec->name;
    }
  }
}

TEST(Muon, SpreadsItsWorkEvenly) {
  for (const int ranks : {2, 3, 8, 16}) {
    const auto backend = make_counting_backend({}, 0, ranks);
    const Network network(*backend, preset_options("llama3.1-8b"));
    std::vector<double> loads(ranks);
    for (const MuonJob& job : plan_muon_jobs(network.layout, ranks, DType::kBfloat16, 5)) {
      loads[job.worker] += job.cost;
    }
    EXPECT_LT(std::ranges::max(loads), 1.02 * std::ranges::min(loads)) << ranks;
  }
}

TEST(WarmUpStableDecay, FollowsTransformersButWastesNoStepOnARateOfZero) {
  for (int step = 1; step <= 20; ++step) {
    const Schedule to_zero{ScheduleKind::kWsd, 1, 0, 4, 8, 20};
    EXPECT_NEAR(learning_rate(to_zero, step), kWsdToZero[step <= 4 ? step : step - 1], 1e-7);
    if (step <= 4) continue;
    EXPECT_NEAR(learning_rate({ScheduleKind::kWsd, 1, 0.1, 4, 8, 20}, step), kWsdToATenth[step - 1],
                1e-7);
  }
}

}  // namespace
}  // namespace troupe::compute::testing
