// The parts of compute/ that are the same for every device.
#include <gmock/gmock.h>

#include <cmath>

#include "compute/arena.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/ops/ops.h"
#include "compute/optim/schedule.h"
#include "compute/parallel/solo_communicator.h"
#include "tests/compute/golden.h"

namespace troupe::compute::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class HostTest : public ::testing::Test {
 protected:
  SoloCommunicator communicator_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(communicator_, 1);
};

TEST_F(HostTest, TheArenaJoinsGapsAndRepeatsItsAddresses) {
  Arena arena(*backend_);
  Buffer first = arena.allocate(DType::kFloat32, 1, 100);
  Buffer second = arena.allocate(DType::kFloat32, 1, 100);
  Buffer third = arena.allocate(DType::kFloat32, 1, 100);
  const Buffer fourth = arena.allocate(DType::kFloat32, 1, 100);
  void* const start = first.data;
  EXPECT_EQ(second.as<std::byte>() - first.as<std::byte>(), 512);
  first = third = {};
  EXPECT_GT(arena.allocate(DType::kFloat32, 3, 128).data, fourth.data);
  second = {};
  EXPECT_EQ(arena.allocate(DType::kFloat32, 3, 128).data, start);
}

Batch patterned_batch(int sequences, int length, int vocab) {
  Batch batch;
  for (int i = 0; i < sequences * length; ++i) {
    batch.tokens.push_back(i * 7 % vocab);
    batch.targets.push_back(i * 13 % vocab);
    batch.positions.push_back(i % length);
    batch.loss_weights.push_back(1);
    if (i % length == length - 1) batch.segment_offsets.push_back(i + 1);
  }
  return batch;
}

std::size_t arena_bytes_after(int steps, Backend& backend, const LearnerOptions& options,
                              const Batch& batch) {
  Learner learner(backend, options);
  learner.initialize();
  for (int step = 1; step <= steps; ++step) {
    learner.accumulate(batch, {.step = step});
    learner.update(1e-3);
    learner.finish_step();
  }
  return learner.arena_bytes();
}

TEST_F(HostTest, StepsReuseTheirMemoryAndRecomputingNeedsLess) {
  LearnerOptions options{.model = {.name = "gpt2",
                                   .layers = 6,
                                   .width = 8,
                                   .heads = 1,
                                   .ffn = 512,
                                   .vocab = 7,
                                   .context = 8}};
  const Batch batch = patterned_batch(512, 8, 7);
  const std::size_t first_step = arena_bytes_after(1, *backend_, options, batch);
  EXPECT_EQ(arena_bytes_after(3, *backend_, options, batch), first_step);
  options.recompute = true;
  EXPECT_LT(arena_bytes_after(1, *backend_, options, batch), first_step);
}

TEST_F(HostTest, TheClassifierWorksInChunksWithTheSameGradient) {
  constexpr int kVocab = 100003;
  const LearnerOptions options{
      .model = {
          .name = "gpt2", .layers = 1, .width = 4, .heads = 1, .vocab = kVocab, .context = 50}};
  const auto gradients = [&](int copies) {
    const Batch one = patterned_batch(1, 50, kVocab);
    Batch batch = patterned_batch(copies, 50, kVocab);
    for (int i = 0; i < batch.token_count(); ++i) {
      batch.tokens[i] = one.tokens[i % 50];
      batch.targets[i] = one.targets[i % 50];
      batch.loss_weights[i] = 1.0F / static_cast<float>(copies);
    }
    Learner learner(*backend_, options);
    learner.initialize();
    learner.accumulate(batch, {});
    // All logits of nine copies would take 180 MB.
    EXPECT_LE(learner.arena_bytes(), 128U << 20U);
    Tensors values;
    read_pieces(*backend_, learner.gradients(), values);
    return values;
  };
  EXPECT_TRUE(agree(gradients(9), gradients(1), 1e-4));
}

// As in a model with the norm after each sublayer.
TEST_F(HostTest, ARecomputedBlockMayMultiplyTheNormOfTheOneBeforeInInt8) {
  if (backend_->info().eight_bit == EightBit::kNone) GTEST_SKIP() << "this CPU has no AVX-512 VNNI";
  ParameterLayout layout;
  ParameterGroup& group = layout.add_group("layers");
  const Norm norm(group, "norm", 8, NormKind::kRms, 1e-5);
  const Linear layer(group, "linear", {8, 8});
  layout.lay_out(1);
  Arena arena(*backend_);
  WeightStore store(*backend_, arena, layout, DType::kBfloat16, Sharding::kOptimizer);
  Tape tape(*backend_, arena, store);
  std::vector<float> values(32, 1);
  const Buffer ones = arena.allocate(DType::kBfloat16, 4, 8);
  backend_->convert(Matrix::dense(values.data(), DType::kFloat32, 4, 8), ones);
  backend_->convert(ones.slice_rows(0, 1), tape.weights(*norm.gain));

  tape.begin({.gradients = true, .recompute = true, .eight_bit = true});
  const Residual normed = tape.block(group, {.update = {ones}}, [&](const Residual& in) {
    const auto [sum, out] = add_norm(tape, in, norm, 0);
    return Residual{sum, out};
  });
  const Residual last = tape.block(group, normed, [&](const Residual& in) {
    return Residual{in.sum, linear(tape, in.update, layer)};
  });
  tape.add_gradient(last.update.gradient, ones);
  tape.backward();
  const auto* d_weight = tape.gradient(*layer.weight).values.as<float>();
  EXPECT_THAT(std::vector(d_weight, d_weight + 64), ::testing::Each(::testing::FloatNear(4, 1e-4)));
}

TEST(Schedule, WarmsUpAndDecays) {
  Schedule schedule{
      .kind = ScheduleKind::kCosine, .lr = 1, .min_lr = 0.2, .warmup_steps = 4, .total_steps = 104};
  EXPECT_EQ(learning_rate(schedule, 1), 0.25);
  EXPECT_EQ(learning_rate(schedule, 5), 1);
  EXPECT_NEAR(learning_rate(schedule, 30), 0.6 + 0.4 * std::sqrt(0.5), 1e-12);
  EXPECT_NEAR(learning_rate(schedule, 500), 0.2, 1e-12);
  schedule.kind = ScheduleKind::kLinear;
  EXPECT_NEAR(learning_rate(schedule, 30), 0.8, 1e-12);
  schedule.decay_steps = 10;
  EXPECT_NEAR(learning_rate(schedule, 10), 0.6, 1e-12);
  schedule.kind = ScheduleKind::kWsd;
  EXPECT_EQ(learning_rate(schedule, 95), 1);
  EXPECT_NEAR(learning_rate(schedule, 100), 0.6, 1e-12);
  schedule.kind = ScheduleKind::kNoam;
  EXPECT_EQ(learning_rate(schedule, 16), 0.5);
  schedule.kind = ScheduleKind::kConstant;
  EXPECT_EQ(learning_rate(schedule, 104), 1);
}

TEST(ModelConfig, SuggestsSizesThatWork) {
  ModelConfig config = presets().find("gpt2").model;
  EXPECT_EQ(resolve(config).ffn, 3072);
  config.heads = 11;
  EXPECT_THAT([&] { resolve(config); },
              ThrowsMessage<InputError>(HasSubstr("model.heads=12 or model.width=770")));
  config.heads = 12;
  config.kv_heads = 4;
  EXPECT_THAT([&] { resolve(config); },
              ThrowsMessage<InputError>(HasSubstr("use model.kv_heads=12")));
}

}  // namespace
}  // namespace troupe::compute::testing
