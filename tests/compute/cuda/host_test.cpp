// The back end's host code, as the libraries' doubles see it.
#include <latch>
#include <thread>

#include "compute/network.h"
#include "tests/compute/cuda/emulated_test.h"
#include "tests/compute/cuda/scenarios.h"
#include "tests/compute/golden.h"
#include "tests/compute/thread_ranks.h"

namespace troupe::compute::testing {
namespace {

using emulation::controls;
using emulation::observations;
using ::testing::HasSubstr;

using CudaHost = EmulatedTest;

constexpr std::array<std::int64_t, 1> kKey{1};

TEST_F(CudaHost, ASteadyStepIsTwoGraphsAndNeverWaits) {
  const auto gpu = open();
  Learner learner(*gpu, golden().options);
  learner.initialize();
  const auto step = [&] {
    learner.accumulate(golden_batch(1, {0, 3}), {.step = 1});
    learner.update(1e-3);
  };
  for (int warm_up = 0; warm_up < 2; ++warm_up) {
    step();
    learner.finish_step();
  }
  observations() = {};
  step();
  EXPECT_EQ(observations().graph_launches, 2);
  EXPECT_EQ(observations().kernel_launches, 0);
  EXPECT_EQ(observations().heuristic_queries, 0);
  EXPECT_EQ(observations().host_waits, 0);
  EXPECT_TRUE(learner.finish_step().applied);
}

TEST_F(CudaHost, FreeingMemoryDropsTheRecordings) {
  const auto gpu = open();
  for (int round = 0; round < 2; ++round) {
    const DeviceMemory memory = gpu->allocate(4);
    int calls = 0;
    for (int repeat = 0; repeat < 3; ++repeat) {
      gpu->run_repeatable(kKey, [&] {
        ++calls;
        gpu->zero(memory.get(), 4);
      });
    }
    EXPECT_EQ(calls, 2);
  }
}

TEST_F(CudaHost, ManyKeysNeitherPileUpGraphsNorPushOutOneInUse) {
  const auto gpu = open();
  const DeviceMemory memory = gpu->allocate(4);
  const auto is_replayed = [&](std::int64_t key) {
    bool called = false;
    gpu->run_repeatable(std::array{key}, [&] {
      called = true;
      gpu->zero(memory.get(), 4);
    });
    return !called;
  };
  const int before = emulation::live_objects();
  for (std::int64_t key = 100; key < 1100; ++key) is_replayed(key);
  EXPECT_EQ(observations().graph_launches, 0);
  for (std::int64_t key = 100; key < 1100; ++key) {
    EXPECT_EQ(is_replayed(0), key > 101);
    is_replayed(key);
  }
  gpu->download({}, memory.get());
  EXPECT_LT(emulation::live_objects(), before + 150);
  // A key that comes late takes the place of one that is no longer used.
  for (int call = 0; call < 2100; ++call) is_replayed(1);
  EXPECT_TRUE(is_replayed(1));
}

TEST_F(CudaHost, StepsOfChangingShapeHaveTheSameBitsReplayedAsRunPlainly) {
  const auto final_state = [&](const ModelConfig& model, bool plainly) {
    const auto gpu = open();
    Learner learner(*gpu, {.model = model, .optimizer_kind = OptimizerKind::kAdafactor});
    learner.initialize();
    std::int64_t step = 0;
    for (const std::int64_t examples : {2, 1, 2, 1, 2}) {
      if (plainly) gpu->allocate(1);  // Freeing it drops the recordings.
      learner.accumulate(family_batch(model, {0, examples}), {.step = ++step});
      learner.update(1e-2);
      learner.finish_step();
      learner.network().arena.reserve(1024);
    }
    Tensors state;
    read_pieces(*gpu, learner.state(), state);
    return state;
  };
  std::set<std::string> done;
  for (const Family& family : families()) {
    if (!done.insert(family.model.name).second) continue;
    SCOPED_TRACE(family.name);
    ModelConfig model = family.model;
    model.dropout = 0.1;
    observations() = {};
    const Tensors plain = final_state(model, true);
    EXPECT_EQ(observations().graph_launches, 0);
    EXPECT_TRUE(final_state(model, false) == plain);
    EXPECT_EQ(observations().graph_launches, 4 + 3);
  }
}

TEST_F(CudaHost, ALoneSegmentOfAnOddLengthCostsNoCudnnPlan) {
  if (!TROUPE_HAS_CUDNN) GTEST_SKIP() << "this build has no cuDNN";
  ProbeSizes sizes{.sequences = 1, .length = 129, .heads = 1, .key_heads = 1, .head_size = 8};
  EXPECT_TRUE(agrees_with_the_cpu(*open(), sizes, "attention, causal"));
  EXPECT_EQ(observations().sdpa_runs, 0);
  sizes.length = 128;
  EXPECT_TRUE(agrees_with_the_cpu(*open(), sizes, "attention, causal"));
  EXPECT_EQ(observations().sdpa_runs, 4);
}

TEST_F(CudaHost, CublasScalesFp8ProductsInEachGenerationsWayUnlessTheirRowsAreUnaligned) {
  using Counts = std::map<int, int>;
  const auto products = [&](int major, std::int64_t width) {
    controls().major_capability = major;
    observations() = {};
    const ProbeSizes sizes{.sequences = 1, .length = 5, .heads = 1, .head_size = width};
    EXPECT_TRUE(agrees_with_the_cpu(*open(), sizes, "8-bit linear"));
    return observations().fp8_products;
  };
  // By cublasLtMatmulMatrixScale_t. The probe has three products, and runs twice.
  EXPECT_EQ(products(9, 8), (Counts{{3, 6}}));
  EXPECT_EQ(products(12, 8), (Counts{{2, 6}}));
  EXPECT_EQ(products(9, 7), (Counts{{0, 6}}));
  controls().major_capability = 8;
  EXPECT_EQ(open()->info().eight_bit, EightBit::kNone);
}

TEST_F(CudaHost, OnlyARunInFp8HasItCheckedAtTheStart) {
  open(DeviceOptions{});
  EXPECT_TRUE(observations().fp8_products.empty());
  open({.eight_bit = true});
  EXPECT_FALSE(observations().fp8_products.empty());
}

TEST_F(CudaHost, CountsTheMemoryThatItHolds) {
  const auto gpu = open();
  const auto held = [&] { return gpu->memory_use().value_or(DeviceMemoryUse{}).held; };
  const std::int64_t before = held();
  DeviceMemory memory = gpu->allocate(1000);
  EXPECT_EQ(held(), before + 1000);
  memory.reset();
  EXPECT_EQ(held(), before);
}

TEST_F(CudaHost, ThreeRanksGatherWeightsAheadOverNccl) {
  for (const Sharding sharding : {Sharding::kOptimizer, Sharding::kFull}) {
    LearnerOptions options = golden().options;
    options.sharding = sharding;
    run_on_ranks(3, [&](Communicator& communicator) {
      const auto gpu = open(communicator);
      Learner learner(*gpu, options);
      write_state(*gpu, learner, golden().weights, 0);
      EXPECT_THAT(train(*gpu, learner, {1, 5}).losses,
                  ::testing::Pointwise(::testing::DoubleNear(1e-4),
                                       std::span(golden().trace.losses).first(4)));
    });
  }
}

TEST_F(CudaHost, WorkThatCannotBeRecordedIsRefusedAndTheDeviceLivesOn) {
  const auto gpu = open();
  const DeviceMemory memory = gpu->allocate(4);
  const auto run = [&] {
    gpu->run_repeatable(kKey, [&] { gpu->upload(memory.get(), std::array<std::byte, 4>{}); });
  };
  run();
  EXPECT_THAT(run, fails_with<DeviceError>("must not upload"));
  EXPECT_TRUE(agrees_with_the_cpu(*gpu, kQuickCheck, "linear"));
}

TEST_F(CudaHost, OwnBackwardFollowsCudnnsForwardAndSaysSoOnce) {
  if (!TROUPE_HAS_CUDNN) GTEST_SKIP() << "this build has no cuDNN";
  controls().cudnn_refuses_backward = true;
  std::vector<std::string> lines;
  const auto gpu =
      open({.check_gpu = false, .notify = [&](const std::string& line) { lines.push_back(line); }});
  EXPECT_TRUE(agrees_with_the_cpu(*gpu, kCudnnSizes, "attention, causal"));
  EXPECT_EQ(observations().sdpa_runs, 2);  // The probe runs twice.
  EXPECT_THAT(lines, ::testing::ElementsAre(HasSubstr("no engine for backward")));
}

TEST_F(CudaHost, SaysWhyAGpuCannotBeUsed) {
  const auto attempt = [&] { open(); };
  controls().major_capability = 7;
  EXPECT_THAT(attempt, fails_with<JobError>("has compute capability 7.0, and troupe needs 8.0"));
  controls().gpus = 0;
  EXPECT_THAT(attempt, fails_with<JobError>("no CUDA-capable device"));
  controls().driver_version = 11040;
  EXPECT_THAT(attempt, fails_with<JobError>("driver is for CUDA 11.4"));
  controls().driver_version = 0;
  EXPECT_THAT(attempt, fails_with<JobError>("is not installed"));
}

TEST_F(CudaHost, RunningOutOfMemoryNamesTheSettingToLower) {
  const auto gpu = open();
  EXPECT_THAT([&] { gpu->allocate(std::size_t{1} << 40U); },
              fails_with<DeviceError>("train.micro_batch_size"));
}

TEST_F(CudaHost, RanksPickTheirGpusByLocalRank) {
  run_on_ranks(3, [](Communicator& communicator) {
    EXPECT_THAT(open(communicator)->info().description,
                HasSubstr("GPU " + std::to_string(communicator.place().local_rank)));
  });
}

TEST_F(CudaHost, SharingAGpuIsRefusedOnEveryRankUnlessAskedFor) {
  controls().gpus = 2;
  run_on_ranks(3, [](Communicator& communicator) {
    EXPECT_THAT([&] { open(communicator); }, fails_with<JobError>("2 ranks would share GPU 0"));

    const auto gpu = open(communicator, {.share_gpu = true, .check_gpu = false});
    Learner learner(*gpu, golden().options);
    write_state(*gpu, learner, golden().weights, 0);
    EXPECT_THAT(train(*gpu, learner, {1, 4}).losses,
                ::testing::Pointwise(::testing::DoubleNear(1e-4),
                                     std::span(golden().trace.losses).first(3)));
  });
}

TEST_F(CudaHost, MuonHasTheSameBitsOnASharedGpuAsOnTwo) {
  LearnerOptions options = golden().options;
  options.optimizer_kind = OptimizerKind::kMuon;
  const auto final_states = [&](int gpus) {
    controls().gpus = gpus;
    std::array<Tensors, 2> states;
    run_on_ranks(2, [&](Communicator& communicator) {
      const auto gpu = open(communicator, {.share_gpu = true, .check_gpu = false});
      Learner learner(*gpu, options);
      write_state(*gpu, learner, golden().weights, 0);
      states.at(communicator.place().rank) = train(*gpu, learner, {1, 2}).final_state;
    });
    return states;
  };
  EXPECT_TRUE(final_states(1) == final_states(2));
}

/// Passes on what NCCL needs to start, and adds up the device's waits.
struct WaitCounter : Communicator {
  explicit WaitCounter(Communicator& to) : inner(to) {}

  [[nodiscard]] RankPlace place() const override { return inner.place(); }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return inner.all_gather(bytes);
  }
  std::string broadcast(std::string_view bytes) override { return inner.broadcast(bytes); }
  void sum(std::span<double> values) override { inner.sum(values); }
  void send(std::span<const std::byte> bytes, int to) override { inner.send(bytes, to); }
  void receive(std::span<std::byte> bytes, int from) override { inner.receive(bytes, from); }
  TransferCounts unfinished(bool block) override { return inner.unfinished(block); }
  void note_device_wait(double more) override { seconds += more; }

  Communicator& inner;
  double seconds = 0;
};

TEST_F(CudaHost, TheRankThatIsKeptWaitingReportsTheWait) {
  if (!TROUPE_HAS_NCCL) GTEST_SKIP() << "this build has no NCCL";
  controls().order = emulation::Order::kReversed;  // The main stream then runs up to its wait.
  std::array<double, 2> waits{};
  run_on_ranks(2, [&](Communicator& communicator) {
    WaitCounter counter(communicator);
    const auto gpu = open(counter);
    const DeviceMemory value = allocate_zeros(*gpu, sizeof(double));
    const int rank = communicator.place().rank;
    communicator.all_gather("");
    counter.seconds = 0;
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    gpu->collectives().all_reduce(reinterpret_cast<double*>(value.get()), 1);
    gpu->collectives().wait();
    gpu->download({}, value.get());
    waits.at(rank) = counter.seconds;
  });
  EXPECT_GT(waits[0], waits[1] + 0.1);
}

TEST_F(CudaHost, ARankThatStopsAnsweringEndsInAnAbortAndALastingError) {
  if (!TROUPE_HAS_NCCL) GTEST_SKIP() << "this build has no NCCL";
  std::latch given_up(1);
  run_on_ranks(2, [&](Communicator& communicator) {
    const bool waits = communicator.place().rank == 0;
    const auto gpu = open(communicator, {.timeout_s = 2, .check_gpu = false});
    if (!waits) return given_up.wait();
    const DeviceMemory value = allocate_zeros(*gpu, sizeof(double));
    gpu->collectives().all_reduce(reinterpret_cast<double*>(value.get()), 1);
    gpu->collectives().wait();
    const auto read = [&] { gpu->download({}, value.get()); };
    EXPECT_THAT(read, fails_with<DeviceError>("waited 2 s (parallel.timeout_s)"));
    EXPECT_THAT(read, fails_with<DeviceError>("waited 2 s"));
    EXPECT_EQ(observations().nccl_aborts, 1);
    given_up.count_down();
  });
}

}  // namespace
}  // namespace troupe::compute::testing
