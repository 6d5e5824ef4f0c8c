// What a GPU must pass beyond the shared suite, whether it is emulated or real.
#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "compute/cuda/module.h"
#include "tests/compute/backend_under_test.h"
#include "tests/compute/cuda/scenarios.h"
#include "tests/compute/golden.h"
#include "tests/compute/op_fixture.h"
#include "tests/compute/thread_ranks.h"

namespace troupe::compute::testing {

::testing::AssertionResult agrees_with_the_cpu(Backend& backend, const ProbeSizes& sizes,
                                               std::string_view probe) {
  const auto results = compare_with_cpu(backend, sizes, probe);
  for (const ProbeResult& result : results) {
    if (!result.passed()) return ::testing::AssertionFailure() << result.describe();
  }
  return ::testing::AssertionResult(!results.empty());
}

namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

class GpuTest : public OpTest {};

TEST_F(GpuTest, PassesTheStartUpCheck) { EXPECT_TRUE(agrees_with_the_cpu(backend(), kQuickCheck)); }

TEST_F(GpuTest, AgreesWithTheCpuAtSizesThatCudnnTakes) {
  EXPECT_TRUE(agrees_with_the_cpu(backend(), kCudnnSizes));
}

TEST_F(GpuTest, AgreesWithTheCpuOnRowsWiderThanABlock) {
  for (const std::int64_t width : {1031, 4104}) {
    const ProbeSizes sizes{.sequences = 1, .length = 11, .heads = 1, .head_size = width};
    EXPECT_TRUE(agrees_with_the_cpu(backend(), sizes, "norm")) << width;
  }
  // The second is too long for shared memory.
  for (const std::int64_t vocab : {20001, 70001}) {
    EXPECT_TRUE(agrees_with_the_cpu(backend(), {.length = 3, .vocab = vocab}, "cross-entropy"));
  }
}

TEST_F(GpuTest, AgreesWithTheCpuOnHeadsWiderThanATile) {
  for (const std::int64_t head_size : {104, 136}) {
    const ProbeSizes sizes{
        .sequences = 1, .length = 37, .heads = 2, .key_heads = 1, .head_size = head_size};
    EXPECT_TRUE(agrees_with_the_cpu(backend(), sizes, "attention")) << head_size;
  }
}

TEST_F(GpuTest, MovesMoreThanItsBuffersHoldAndLetsTheSourceBeReused) {
  std::vector<std::int32_t> values(5'000'003);
  std::iota(values.begin(), values.end(), 0);
  const std::vector<std::int32_t> sent = values;
  const std::int32_t* on_device = to_device(values);
  std::ranges::fill(values, -1);
  backend().download(std::as_writable_bytes(std::span(values)), on_device);
  EXPECT_TRUE(values == sent);

  std::ranges::fill(values, -1);
  std::jthread([&] {
    backend().download_settled(std::as_writable_bytes(std::span(values)), on_device);
  }).join();
  EXPECT_TRUE(values == sent);
}

TEST_F(GpuTest, ReplaysWorkOnNewValuesWhileAnotherThreadTakesASnapshot) {
  const float* settled = to_device(std::vector{7.0F});
  const Matrix term = Matrix::dense(to_device(std::vector{0.0F}), DType::kFloat32, 1, 1);
  const Matrix total = Matrix::dense(to_device(std::vector{0.0F}), DType::kFloat32, 1, 1);
  ASSERT_EQ(to_host(settled), 7);
  int calls = 0;
  for (const float value : {1.0F, 20.0F, 300.0F, 4000.0F}) {
    backend().upload(term.data, std::as_bytes(std::span(&value, 1)));
    backend().run_repeatable(std::array{std::int64_t{1}}, [&] {
      ++calls;
      backend().add(total, term, total);
      float seen = 0;
      std::jthread([&] {
        backend().download_settled(std::as_writable_bytes(std::span(&seen, 1)), settled);
      }).join();
      EXPECT_EQ(seen, 7);
    });
  }
  EXPECT_EQ(to_host(total.as<const float>()), 4321);
  EXPECT_EQ(calls, 2);
}

TEST_F(GpuTest, AFusedProductEitherIsRightOrSaysThatItDoesNotExist) {
  auto& gpu = dynamic_cast<GpuBackend&>(backend());
  using Fusion = MatmulVariant::Fusion;
  constexpr DType kBf16 = DType::kBfloat16;
  const auto expect_fused = [&](MatmulArgs args, const MatmulVariant& variant,
                                const Matrix& wanted) {
    args.out = garbage(args.out.rows, args.out.cols, args.out.dtype);
    if (!gpu.try_matmul(args, variant)) return;
    const Matrix& got = variant.fusion == Fusion::kBiasGradient ? variant.extra : args.out;
    EXPECT_TRUE(matches(got, to_host(wanted), 3)) << static_cast<int>(variant.fusion);
  };
  const Matrix x = random(24, 40, kBf16);
  const Matrix y = garbage(24, 16, kBf16);
  const Matrix activated = garbage(24, 16, kBf16);
  const MatmulArgs forward{.a = x,
                           .b = random(16, 40, kBf16),
                           .out = y,
                           .transpose_b = true,
                           .bias = random(1, 16, kBf16)};
  ASSERT_TRUE(gpu.try_matmul(forward, {}));
  gpu.activation({.in = y, .out = activated});
  expect_fused(forward, {.rank = 1}, y);
  expect_fused(forward, {0, Fusion::kGelu, garbage(24, 16, kBf16)}, activated);

  const MatmulArgs backward{.a = x, .b = random(40, 16, kBf16), .out = garbage(24, 16, kBf16)};
  gpu.matmul(backward);
  gpu.activation_backward({.in = y, .d_out = backward.out, .d_in = backward.out});
  expect_fused(backward, {0, Fusion::kGeluGradient, y}, backward.out);

  const Matrix d_bias = garbage(1, 16, kFp32);
  gpu.sum_rows(y, {d_bias});
  expect_fused({.a = y, .b = x, .out = garbage(16, 40, kFp32), .transpose_a = true},
               {0, Fusion::kBiasGradient, garbage(1, 16, kFp32)}, d_bias);
}

// All of NCCL that a machine with one GPU can try.
TEST_F(GpuTest, NcclWorksWithinOneRank) {
  if (!TROUPE_HAS_NCCL) GTEST_SKIP() << "this build has no NCCL";
  static SoloCommunicator solo;
  dynamic_cast<GpuBackend&>(backend()).connect_by_nccl(solo);
  EXPECT_NO_THROW(verify_collectives(backend()));
}

TEST_F(GpuTest, TwoRanksFollowPyTorchAndResumeWithTheSameBits) {
  for (const Sharding sharding : {Sharding::kOptimizer, Sharding::kFull}) {
    LearnerOptions options = golden().options;
    options.sharding = sharding;
    run_on_ranks(2, [&](Communicator& communicator) {
      const auto gpu = open_backend_under_test(communicator);
      Learner learner(*gpu, options);
      write_state(*gpu, learner, golden().weights, 0);
      const Trace start = train(*gpu, learner, {1, 4}, 1);
      const Trace rest = train(*gpu, learner, {4, 6}, 1);
      const auto expected = std::span(golden().trace.losses);
      EXPECT_THAT(start.losses, Pointwise(DoubleNear(1e-4), expected.first(3)));
      EXPECT_THAT(rest.losses, Pointwise(DoubleNear(1e-4), expected.subspan(3, 2)));

      Learner resumed(*gpu, options);
      write_state(*gpu, resumed, start.final_state, 3);
      EXPECT_EQ(train(*gpu, resumed, {4, 6}, 1).final_state, rest.final_state);
    });
  }
}

}  // namespace
}  // namespace troupe::compute::testing
