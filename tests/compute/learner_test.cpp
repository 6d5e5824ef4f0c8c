// Whole training steps, on any back end.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "tests/compute/golden.h"
#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class LearnerTest : public OpTest {
 protected:
  static bool is_fp32() { return type() == DType::kFloat32; }

  static LearnerOptions options(float dropout = 0) {
    LearnerOptions result = golden().options;
    result.precision = type();
    result.model.dropout = dropout;
    return result;
  }

  std::unique_ptr<Learner> start(const LearnerOptions& with,
                                 const Tensors& state = golden().weights,
                                 std::int64_t updates = 0) {
    auto learner = std::make_unique<Learner>(backend(), with);
    write_state(backend(), *learner, state, updates);
    return learner;
  }

  Trace run(const LearnerOptions& with, std::int64_t steps, std::int64_t micro_batch_size = 3) {
    return train(backend(), *start(with), {1, steps + 1}, micro_batch_size);
  }

  Tensors state_of(const Learner& learner) {
    Tensors state;
    read_pieces(backend(), learner.state(), state);
    return state;
  }

  static StepResult step(Learner& learner, const Batch& batch, const Votes& votes = {}) {
    learner.accumulate(batch, {.step = 1});
    learner.update(0.01, votes);
    return learner.finish_step();
  }
};

TEST_P(LearnerTest, FollowsPyTorchForTenSteps) {
  EXPECT_TRUE(agree(run(options(), 10), golden().trace, is_fp32() ? 1e-4 : 5e-2));
}

TEST_P(LearnerTest, MicroBatchesChangeOnlyTheRoundingEvenWithDropout) {
  const Trace whole = run(options(0.2F), 1);
  EXPECT_GT(std::abs(whole.losses[0] - golden().trace.losses[0]), 1e-3);
  for (const int size : {1, 2}) {
    const Trace parts = run(options(0.2F), 1, size);
    EXPECT_NEAR(parts.losses[0], whole.losses[0], is_fp32() ? 1e-6 : 1e-3);
    EXPECT_TRUE(agree(parts.gradients, whole.gradients, is_fp32() ? 1e-5 : 1e-2));
  }
}

TEST_P(LearnerTest, RecomputingAndFullShardingGiveTheSameBits) {
  const Trace plain = run(options(0.2F), 3);
  LearnerOptions changed = options(0.2F);
  changed.recompute = true;
  EXPECT_TRUE(agree(run(changed, 3), plain, 0));
  changed.sharding = Sharding::kFull;
  EXPECT_TRUE(agree(run(changed, 3), plain, 0));
}

TEST_P(LearnerTest, ContinuesFromItsStateWithTheSameBits) {
  const Trace half = run(options(0.2F), 2, 2);
  const Trace rest = train(backend(), *start(options(0.2F), half.final_state, 2), {3, 5}, 2);
  EXPECT_TRUE(agree(rest.final_state, run(options(0.2F), 4, 2).final_state, 0));
}

TEST_P(LearnerTest, DropoutDependsOnTheSeedAndTheStep) {
  const auto loss = [&](std::uint64_t seed, std::int64_t at) {
    LearnerOptions with = options(0.2F);
    with.seed = seed;
    const auto learner = start(with);
    learner->accumulate(golden_batch(1, {0, 3}), {.step = at});
    learner->update(0);
    return learner->finish_step().loss;
  };
  const double first = loss(0, 1);
  EXPECT_NE(loss(1, 1), first);
  EXPECT_NE(loss(0, 2), first);
}

TEST_P(LearnerTest, EvaluatesWithoutDropoutAndWithoutChange) {
  const auto learner = start(options(0.5F));
  const Tensors before = state_of(*learner);
  const LossSum sum = learner->evaluate(golden_batch(1, {0, 3}));
  EXPECT_EQ(sum.weight, 39);
  EXPECT_NEAR(sum.loss / sum.weight, golden().trace.losses[0], is_fp32() ? 1e-5 : 2e-2);
  EXPECT_EQ(learner->evaluate({}).weight, 0);
  EXPECT_TRUE(agree(state_of(*learner), before, 0));
}

TEST_P(LearnerTest, SkipsAStepWithoutTargetsAndCarriesVotes) {
  const auto learner = start(options());
  const Tensors before = state_of(*learner);
  const StepResult result = step(*learner, {}, {0, 7});
  EXPECT_FALSE(result.applied);
  EXPECT_EQ(result.votes, (Votes{0, 7}));
  EXPECT_EQ(learner->update_count(), 0);
  EXPECT_TRUE(agree(state_of(*learner), before, 0));
}

TEST_P(LearnerTest, NeverAppliesANonFiniteStepAndRecoversAfterIt) {
  const auto learner = start(options());
  Batch batch = golden_batch(1, {0, 3});
  batch.loss_weights[4] = std::nanf("");
  const StepResult result = step(*learner, batch);
  EXPECT_FALSE(result.applied);
  EXPECT_TRUE(result.state_is_finite);
  EXPECT_TRUE(agree(train(backend(), *learner, {1, 2}), run(options(), 1), 0));
}

TEST_P(LearnerTest, RefusesWhatTheModelLacks) {
  const auto learner = start(options());
  Batch batch = golden_batch(1, {0, 1});
  batch.targets[3] = 53;
  EXPECT_THAT([&] { learner->evaluate(batch); },
              ThrowsMessage<InputError>(HasSubstr("token 53, but model.vocab is 53")));
  batch = golden_batch(1, {0, 1});
  batch.positions[3] = 13;
  EXPECT_THAT([&] { learner->evaluate(batch); },
              ThrowsMessage<InputError>(HasSubstr("position 13, but model.context is 13")));
}

TEST_P(LearnerTest, ShowsEveryOpToAWatcherAndKeepsItsBits) {
  const auto learner = start(options(0.2F));
  std::vector<std::string> seen;
  std::vector<std::string> per_parameter;
  learner->watch([&](const WatchedOp& op) {
    if (op.exchange != Exchange::kNone || op.pass == Pass::kOptimizer) {
      per_parameter.push_back(std::string(op.op) + " " + std::string(op.layer));
      return;
    }
    if (op.layer == "loss") return;  // One double.
    seen.push_back(std::string(op.scope) + (op.pass == Pass::kForward ? " > " : " < ") +
                   std::string(op.op));
    EXPECT_TRUE(std::isfinite(to_host(op.outputs.front())(0, 0)));
  });
  EXPECT_TRUE(agree(train(backend(), *learner, {1, 2}), run(options(0.2F), 1), 0));
  ASSERT_EQ(seen.size(), 2 * (3 + 2 * 8));
  EXPECT_EQ(seen[3], "blocks/0 > attention");
  EXPECT_EQ(seen[seen.size() - 4], "blocks/0 < attention");
  EXPECT_EQ(seen.back(), "embedding < embedding");
  ASSERT_EQ(per_parameter.size(), 4 * learner->parameters().size());
  EXPECT_EQ(per_parameter.front(), "reduce_scatter final_norm/weight");
  EXPECT_EQ(per_parameter.back(), "adamw final_norm/bias");
}

TEST_P(LearnerTest, StartsFromGpt2sDistribution) {
  Learner learner(backend(), options());
  learner.initialize();
  const Tensors state = state_of(learner);
  const auto deviation = [&](const std::string& name) {
    const std::vector<float>& values = state.at(name);
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                     std::ssize(values));
  };
  EXPECT_NEAR(deviation("embedding/tokens"), 0.02, 0.002);
  EXPECT_NEAR(deviation("blocks/1/mlp_out/weight"), 0.01, 0.001);
  EXPECT_EQ(deviation("final_norm/weight"), 1);
  EXPECT_EQ(deviation("blocks/0/qkv/bias"), 0);
  EXPECT_NE(state.at("blocks/0/qkv/weight"), state.at("blocks/1/qkv/weight"));
}

TROUPE_TEST_BOTH_TYPES(LearnerTest);

}  // namespace
}  // namespace troupe::compute::testing
