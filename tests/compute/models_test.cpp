// Every model family but GPT-2, which learner_test.cpp trains, on any back end.
#include <cmath>

#include "compute/network.h"
#include "tests/compute/golden.h"
#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

constexpr Range kAll{0, kFamilyExamples};

struct Outcome {
  double loss = 0;
  Tensors gradients;
};

class FamilyTest : public OpTest {
 protected:
  static bool is_fp32() { return type() == DType::kFloat32; }

  static LearnerOptions options(const Family& family, double dropout = 0) {
    LearnerOptions result{.model = family.model, .precision = type()};
    result.model.dropout = dropout;
    return result;
  }

  Outcome step(const Family& family, const LearnerOptions& with, const std::vector<Batch>& batches,
               const Watcher& watcher = {}) {
    Learner learner(backend(), with);
    if (family.weights.empty()) {
      learner.initialize();
    } else {
      write_state(backend(), learner, family.weights, 0);
    }
    learner.watch(watcher);
    for (const Batch& batch : batches) {
      learner.accumulate(batch, {1, &batch == &batches.front(), &batch == &batches.back()});
    }
    learner.update(0);
    const StepResult result = learner.finish_step();
    return {result.loss, mean_gradients(backend(), learner, result)};
  }

  /// In bf16, small gradients are mostly rounding, so all of a model's count as one tensor.
  static void expect_alike(const Outcome& got, const Outcome& wanted, double fp32_tolerance) {
    const auto joined = [](const Tensors& tensors) {
      std::vector<float> all;
      for (const auto& [name, values] : tensors)
        all.insert(all.end(), values.begin(), values.end());
      return Tensors{{"all", all}};
    };
    EXPECT_NEAR(got.loss, wanted.loss, is_fp32() ? fp32_tolerance : 3e-2);
    EXPECT_EQ(got.gradients.size(), wanted.gradients.size());
    EXPECT_TRUE(is_fp32() ? agree(got.gradients, wanted.gradients, fp32_tolerance)
                          : agree(joined(got.gradients), joined(wanted.gradients), 0.1));
  }
};

TEST_P(FamilyTest, HasPyTorchsLossAndGradients) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.name);
    expect_alike(step(family, options(family), {family_batch(family.model, kAll)}),
                 {family.loss, family.gradients}, 1e-4);
  }
}

TEST_P(FamilyTest, PaddingChangesNothing) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.name);
    Batch padded = family_batch(family.model, kAll, 5);
    padded.segment_offsets.push_back(padded.segment_offsets.back());
    if (has_encoder(family.model.name)) {
      padded.source.segment_offsets.push_back(padded.source.segment_offsets.back());
    }
    expect_alike(step(family, options(family), {padded}), {family.loss, family.gradients}, 1e-4);
  }
}

TEST_P(FamilyTest, TheClassifierLeavesOutTokensWithoutALoss) {
  const Family& family = families().front();
  Learner learner(backend(), options(family));
  const auto scored = [&](int padding) {
    return learner.network().uploader.upload(family_batch(family.model, kAll, padding), {}).scored;
  };
  EXPECT_EQ(scored(0).rows.count, 0);
  // As in the test above.
  EXPECT_EQ(scored(5).rows.count, 32);
  EXPECT_EQ(scored(5).places.count, 47);
}

TEST_P(FamilyTest, DropoutGivesOneGradientHoweverItIsComputed) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.name);
    LearnerOptions with = options(family, 0.2);
    const std::vector<Batch> whole = {family_batch(family.model, kAll)};
    const Outcome plain = step(family, with, whole);
    EXPECT_FALSE(agree(plain.gradients, step(family, options(family), whole).gradients, 0.1));
    expect_alike(step(family, with,
                      {family_batch(family.model, {0, 1}), {}, family_batch(family.model, {1, 4})}),
                 plain, 2e-5);

    int watched = 0;
    const Outcome seen = step(family, with, whole, [&](const WatchedOp& /*op*/) { ++watched; });
    EXPECT_GT(watched, 0);
    EXPECT_TRUE(agree(seen.gradients, plain.gradients, 0));
    with.recompute = true;
    with.sharding = Sharding::kFull;
    EXPECT_TRUE(agree(step(family, with, whole).gradients, plain.gradients, 0));
  }
}

class Int8FamilyTest : public FamilyTest {};

TEST_P(Int8FamilyTest, EightBitsComeCloseAndGiveOneGradientHoweverItIsComputed) {
  if (backend().info().eight_bit != EightBit::kInt8) GTEST_SKIP() << "this device has no int8";
  for (Family family : families()) {
    SCOPED_TRACE(family.name);
    // From its own starting weights. With the stored ones, noise of int8's size in bf16 flips a
    // ReLU that carries half of one model's gradient.
    family.weights.clear();
    LearnerOptions with = options(family, 0.1);
    const std::vector<Batch> whole = {family_batch(family.model, kAll)};
    const Outcome wide = step(family, with, whole);
    with.eight_bit = EightBit::kInt8;
    const Outcome plain = step(family, with, whole);
    expect_alike(plain, wide, 0);
    EXPECT_NE(plain.loss, wide.loss);
    expect_alike(step(family, with,
                      {family_batch(family.model, {0, 1}), {}, family_batch(family.model, {1, 4})}),
                 wide, 0);

    const Outcome seen = step(family, with, whole, [](const WatchedOp& /*op*/) {});
    EXPECT_TRUE(agree(seen.gradients, plain.gradients, 0));
    with.recompute = true;
    with.sharding = Sharding::kFull;
    EXPECT_TRUE(agree(step(family, with, whole).gradients, plain.gradients, 0));
  }
}

TEST_P(FamilyTest, EvaluatesWithoutSmoothingAndCountsWhatWasRight) {
  const Family& family = families().front();
  LearnerOptions with = options(family);
  with.model.label_smoothing = 0.3;
  Learner learner(backend(), with);
  write_state(backend(), learner, family.weights, 0);
  const LossSum sums = learner.evaluate(family_batch(family.model, kAll));
  EXPECT_NEAR(sums.loss / sums.weight, family.loss, is_fp32() ? 1e-5 : 3e-2);
  EXPECT_EQ(sums.sequences, kFamilyExamples);

  // Of all the classes as the one target of an example, one is the likeliest, and five are among
  // the five likeliest.
  Batch single = family_batch(family.model, {2, 3});
  ASSERT_EQ(single.token_count(), 1);
  LossSum total;
  for (single.targets[0] = 0; single.targets[0] < family.model.vocab; ++single.targets[0]) {
    const LossSum one = learner.evaluate(single);
    total.right += one.right;
    total.right_in_five += one.right_in_five;
    total.right_sequences += one.right_sequences;
  }
  EXPECT_EQ(total.right, 1);
  EXPECT_EQ(total.right_in_five, 5);
  EXPECT_EQ(total.right_sequences, 1);
}

TROUPE_TEST_BOTH_TYPES(FamilyTest);
INSTANTIATE_TEST_SUITE_P(, Int8FamilyTest, ::testing::Values(DType::kBfloat16));

}  // namespace
}  // namespace troupe::compute::testing
