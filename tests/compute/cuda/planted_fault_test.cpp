// The emulator is worth something only if it finds faults. These tests plant some.
#include <cublasLt.h>

#include <atomic>
#include <map>

#include "core/host_name.h"
#include "tests/compute/cuda/emulated_test.h"
#include "tests/compute/cuda/scenarios.h"
#include "tests/compute/thread_ranks.h"

namespace troupe::compute::testing {
namespace {

using emulation::controls;
using emulation::observations;
using emulation::Order;

using PlantedFault = EmulatedTest;

template <class Passes>
bool fails_in_some_order(const Passes& passes) {
  return std::ranges::any_of(std::array{Order::kForward, Order::kReversed}, [&](Order order) {
    emulation::reset();
    controls().order = order;
    return !passes();
  });
}

TEST_F(PlantedFault, DroppingAnyBarrierOfAnyKernelIsCaught) {
  // Enough for several warps in each kernel, and for several tiles.
  const ProbeSizes sizes{
      .sequences = 1, .length = 70, .heads = 1, .key_heads = 1, .head_size = 35, .vocab = 2000};
  std::map<std::string, std::string> probe_by_barrier;
  for (const char* probe : {"linear", "cross-entropy", "norm", "head norm", "attention, causal",
                            "8-bit linear", "8-bit byproducts"}) {
    ASSERT_TRUE(agrees_with_the_cpu(*open(), sizes, probe));
    for (const std::string& barrier : observations().barriers) {
      probe_by_barrier.try_emplace(barrier, probe);
    }
  }
  EXPECT_EQ(probe_by_barrier.size(), 12);
  for (const auto& planted : probe_by_barrier) {
    EXPECT_TRUE(fails_in_some_order([&] {
      controls().dropped_barrier = planted.first;
      return agrees_with_the_cpu(*open(), sizes, planted.second);
    })) << planted.first;
  }
}

TEST_F(PlantedFault, DroppingAnyWaitBetweenStreamsIsCaught) {
  if (!TROUPE_HAS_NCCL) GTEST_SKIP() << "this build has no NCCL";
  // Opening verifies an exchange, which uploads, waits for NCCL and is waited for by it.
  const auto opens = [] {
    std::atomic<bool> opened = true;
    run_on_ranks(2, [&](Communicator& communicator) {
      try {
        open(communicator);
      } catch (const JobError& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("wrong sum"));
        opened = false;
      }
    });
    return opened.load();
  };
  ASSERT_TRUE(opens());
  const auto waits = observations().waits;
  EXPECT_EQ(waits.size(), 3);
  for (const emulation::StreamPair& wait : waits) {
    EXPECT_TRUE(fails_in_some_order([&] {
      controls().dropped_wait = wait;
      return opens();
    })) << "stream "
        << wait.first << " waiting for " << wait.second;
  }
}

TEST_F(PlantedFault, AGpuThatSwapsAnOperandIsRefusedByHostAndNumberOnEveryRank) {
  controls().gpu_with_swapped_operands = 1;
  run_on_ranks(2, [](Communicator& communicator) {
    EXPECT_THAT([&] { open(communicator, {}); },
                fails_with<JobError>("rank 1 on " + host_name() + ": Emulated GPU (GPU 1) on " +
                                     host_name() +
                                     " disagrees with the CPU and is refused: linear in float32"));
  });
}

TEST_F(PlantedFault, ALinkThatLosesARanksTermIsRefused) {
  if (!TROUPE_HAS_NCCL) GTEST_SKIP() << "this build has no NCCL";
  controls().nccl_drops_a_rank = true;
  run_on_ranks(2, [](Communicator& communicator) {
    EXPECT_THAT([&] { open(communicator); }, fails_with<JobError>("wrong sum"));
  });
}

TEST_F(PlantedFault, CublasRefusesSwappedOperandsAShortStrideAndAnAttributeOfTheWrongSize) {
  const auto gpu = open();
  const DeviceMemory memory = gpu->allocate(1024);
  const auto matrix = [&](std::int64_t rows, std::int64_t cols, std::int64_t stride) {
    return Matrix{memory.get(), DType::kFloat32, rows, cols, stride};
  };
  EXPECT_THROW(gpu->matmul({matrix(5, 7, 7), matrix(3, 5, 5), matrix(3, 7, 7)}), DeviceError);
  EXPECT_EQ(observations().violation, "a product of matrices whose sizes do not fit");
  EXPECT_THROW(gpu->matmul({matrix(3, 5, 3), matrix(5, 7, 7), matrix(3, 7, 7)}), DeviceError);
  EXPECT_EQ(observations().violation, "a leading dimension below the row count");

  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const std::int64_t wide = CUBLAS_OP_T;
  EXPECT_EQ(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &wide, 8),
            CUBLAS_STATUS_INVALID_VALUE);
  cublasLtMatmulDescDestroy(operation);
}

TEST_F(PlantedFault, CublasRefusesAnFp8ProductThatBreaksItsRules) {
  const auto gpu = open();
  const DeviceMemory memory = gpu->allocate(4096);
  const auto violation = [&](std::int64_t depth, std::int64_t cols, bool transpose_b) {
    const Matrix a = Matrix::dense(memory.get(), DType::kFloat8E4m3fn, 3, depth);
    const Matrix b = Matrix::dense(a.data, a.dtype, cols, depth);
    const Matrix out = Matrix::dense(a.data, DType::kBfloat16, 3, cols);
    EXPECT_THROW(gpu->matmul({.a = a, .b = b, .out = out, .transpose_b = transpose_b}),
                 DeviceError);
    return observations().violation;
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(violation(16, 16, false), HasSubstr("not TN"));
  EXPECT_THAT(violation(24, 16, true), HasSubstr("multiple of 16 bytes"));
  EXPECT_THAT(violation(16, 12, true), HasSubstr("multiple of 16 bytes"));
  controls().major_capability = 8;
  EXPECT_THAT(violation(16, 16, true), HasSubstr("that this GPU lacks"));
}

TEST_F(PlantedFault, TouchingDeviceMemoryFromTheHostOrOverrunningItEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto gpu = open();
  const DeviceMemory memory = gpu->allocate(100 * sizeof(float));
  EXPECT_DEATH(*static_cast<volatile std::byte*>(memory.get()) = {}, "SEGV");

  const Matrix too_long = Matrix::dense(memory.get(), DType::kFloat32, 1, 101);
  const auto overrun = [&] {
    gpu->add(too_long, too_long, too_long);
    gpu->download({}, memory.get());
  };
  EXPECT_DEATH(overrun(), "use-after-poison");
}

}  // namespace
}  // namespace troupe::compute::testing
