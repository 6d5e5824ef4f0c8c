// The memory plan, against what real learners and real jobs take.
#include "training/memory/plan.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "compute/cpu/cpu_backend.h"
#include "compute/device_nominal.h"
#include "compute/network.h"
#include "compute/parallel/cgroups.h"
#include "tests/compute/thread_ranks.h"
#include "tests/memory/small_models.h"
#include "tests/support/training_run.h"
#include "training/memory/job_plan.h"
#include "training/memory/report.h"

namespace troupe::training {
namespace {

using compute::Sharding;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::int64_t kGiB = std::int64_t{1} << 30U;

Workload workload_of(const compute::ModelConfig& model, std::int64_t batch, std::int64_t length) {
  Workload workload;
  static_cast<compute::ModelConfig&>(workload.settings.model) = model;
  workload.settings.train.batch_size = batch;
  workload.settings.train.seq_len = length;
  return workload;
}

Workload in_bf16(const std::string& preset, std::int64_t batch, std::int64_t length) {
  Workload workload = workload_of(compute::presets().find(preset).model, batch, length);
  workload.precision = DType::kBfloat16;
  return workload;
}

/// Each works like a GPU of 80 GiB, whatever its size.
Machine gpus(int ranks, double gibibytes) {
  return {.device = compute::nominal_gpu_info(80 * kGiB),
          .place = {.size = ranks, .local_size = std::min(ranks, 8)},
          .device_bytes = static_cast<std::int64_t>(gibibytes * kGiB)};
}

nlohmann::json dry_run(const Arguments& arguments, int expected_code = 0) {
  const Outcome outcome = run_troupe(Arguments{"train", "--dry-run", "--json"} + arguments);
  EXPECT_EQ(outcome.code, expected_code) << outcome;
  return nlohmann::json::parse(outcome.out);
}

void expect_arena_is_as_planned(compute::Communicator& communicator, const Workload& workload) {
  const auto backend = compute::make_cpu_backend(communicator, 1);
  const MemoryPlan plan = plan_job(communicator, *backend, workload);
  compute::Learner learner(*backend, learner_options(workload.settings, workload.precision));
  reserve_planned(learner, plan);
  learner.initialize();
  const auto train_on = [&](std::int64_t sequences, std::int64_t length) {
    learner.accumulate(
        compute::testing::made_up_batch(workload.settings.model, 1, {0, sequences}, length), {});
    learner.update(1e-3);
    learner.finish_step();
  };
  train_on(plan.micro_batch_size, workload.settings.train.seq_len);
  train_on(plan.micro_batch_size * workload.settings.train.seq_len, 1);
  EXPECT_EQ(learner.network().arena.high_water(), plan.arena);
  EXPECT_EQ(learner.arena_bytes(), plan.arena);
}

TEST(MemoryPlan, EveryFamilyUsesExactlyItsPlannedArena) {
  for (const char* family : compute::testing::kFamilies) {
    for (const bool lean : {false, true}) {
      Workload workload = workload_of(compute::testing::small_model(family), 6, 24);
      workload.settings.parallel.shard = lean ? Sharding::kFull : Sharding::kOptimizer;
      workload.settings.train.recompute = lean;
      compute::testing::run_on_ranks(2, [&](compute::Communicator& communicator) {
        SCOPED_TRACE(family);
        expect_arena_is_as_planned(communicator, workload);
      });
    }
  }
}

TEST(MemoryPlan, StateTakesTheDocumentedBytesPerParameter) {
  Workload workload = in_bf16("gpt2-xl", 512, 1024);
  const auto expect_bytes = [&](double weights, double gradients, double optimizer) {
    const MemoryPlan plan = plan_memory(workload, gpus(8, 80));
    const auto count = static_cast<double>(plan.parameters);
    EXPECT_NEAR(plan.weights / count, weights, 0.01);
    EXPECT_NEAR(plan.gradients / count, gradients, 0.01);
    EXPECT_NEAR(plan.optimizer / count, optimizer, 0.01);
  };
  expect_bytes(2 + 4.0 / 8, 4, 8.0 / 8);
  workload.settings.parallel.shard = Sharding::kFull;
  expect_bytes(4.0 / 8, 4.0 / 8, 8.0 / 8);
  workload.trains = false;
  expect_bytes(2.0 / 8, 0, 0);
  workload.settings.parallel.shard = Sharding::kOptimizer;
  expect_bytes(2, 0, 0);
}

TEST(MemoryPlan, MuonHoldsLessThanAdamWAloneAndAboutAsMuchOnManyRanks) {
  Workload workload = in_bf16("gpt2-xl", 512, 1024);
  const auto bytes_per_share = [&](int ranks) {
    const MemoryPlan plan = plan_memory(workload, gpus(ranks, 80));
    return static_cast<double>(plan.optimizer * ranks) / static_cast<double>(plan.parameters);
  };
  workload.settings.optimizer.name = compute::OptimizerKind::kMuon;
  EXPECT_NEAR(bytes_per_share(1), 4.25, 0.05);
  EXPECT_NEAR(bytes_per_share(8), 7.5, 1);
}

TEST(MemoryPlan, CountsEightBitOperandsAndRefusesAKindThatTheDeviceLacks) {
  Workload workload = in_bf16("gpt2", 8, 1024);
  const MemoryPlan plain = plan_memory(workload, gpus(1, 80));
  workload.settings.train.precision = Precision::kFp8;
  EXPECT_NE(plan_memory(workload, gpus(1, 80)).activations, plain.activations);
  workload.settings.train.precision = Precision::kInt8;
  EXPECT_THAT([&] { plan_memory(workload, gpus(1, 80)); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("use fp8, bf16 or auto")));
  workload.trains = false;
  EXPECT_TRUE(plan_memory(workload, gpus(1, 80)).fits(gpus(1, 80)));
}

TEST(MemoryPlan, CountsEachThreadsCopyOfTheKeysOfALongSequence) {
  const Workload workload = workload_of({"gpt2", 1, 128, 1, 1, 128, 256, 8192}, 1, 8192);
  const auto scratch = [&](int threads) {
    const Machine cpu{.device = {.is_host = true, .ample_tokens = 8192, .strands = threads}};
    return static_cast<double>(plan_memory(workload, cpu).scratch) / (1U << 20U);
  };
  // The keys take 4 MiB. One thread holds five matrices of that size. With 32, each holds three,
  // and 28 parts of the queries hold two each.
  EXPECT_NEAR(scratch(32) - scratch(1), 4 * (32 * 3 + 28 * 2 - 5), 8);
}

TEST(MemoryPlan, TheMicroBatchShrinksOnlyAsFarAsItMust) {
  Workload workload = in_bf16("gpt2", 512, 1024);
  const MemoryPlan roomy = plan_memory(workload, gpus(1, 80));
  EXPECT_EQ(roomy.micro_batch_size, 32);
  Machine exact = gpus(1, 0);
  exact.device_bytes = roomy.on_device() / 100 * 106;
  EXPECT_EQ(plan_memory(workload, exact).micro_batch_size, 32);
  exact.device_bytes = roomy.on_device() / 100 * 102;
  EXPECT_LT(plan_memory(workload, exact).micro_batch_size, 32);

  const MemoryPlan tight = plan_memory(workload, gpus(1, 8));
  EXPECT_TRUE(tight.fits(gpus(1, 8)));
  workload.settings.train.micro_batch_size = tight.micro_batch_size + 1;
  EXPECT_FALSE(plan_memory(workload, gpus(1, 8)).fits(gpus(1, 8 * 0.95)));
  workload.settings.train.micro_batch_size = 32;
  EXPECT_TRUE(plan_memory(workload, exact).fits(exact));
  EXPECT_THAT(remedies(workload, gpus(1, 8)),
              ElementsAre("train.micro_batch_size=0", "train.recompute=true"));
}

TEST(MemoryPlan, RanksShareTheirHostAndTheCopyBufferGivesWay) {
  const Workload workload = in_bf16("gpt2-xl", 8, 1024);
  Machine machine = gpus(8, 80);
  machine.host_bytes = 512 * kGiB;
  EXPECT_GT(plan_memory(workload, machine).on_host(machine), 24 * kGiB);
  machine.host_bytes = 12 * kGiB;
  EXPECT_TRUE(plan_memory(workload, machine).fits(machine));
}

TEST(MemoryPlan, TheTightestMemoryLimitAboveTheProcessCounts) {
  const ScratchDir mount;
  mount.write("job/step/memory.max", "max\n");
  EXPECT_EQ(compute::cgroup_memory(mount.path(), "/job/step"), std::nullopt);
  mount.write("job/memory.max", "8589934592\n");
  mount.write("memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(compute::cgroup_memory(mount.path(), "/job/step"), 8 * kGiB);
}

TEST(DryRun, PlansForAClusterWithoutItsDataAndItsRemedyWorks) {
  const ScratchDir files;
  const Arguments job = {"run.dir=" + (files / "run").string(), "model.hparams=llama3.1-8b",
                         "train.seq_len=8192", "--ranks=64", "--device-gib=80"};
  const nlohmann::json refused = dry_run(job, 2);
  EXPECT_EQ(refused["parameters"], 8'030'261'248);
  EXPECT_THAT(refused["remedies"], Contains("parallel.shard=full"));
  const nlohmann::json sharded = dry_run(job + Arguments{"parallel.shard=full"});
  EXPECT_LT(sharded["gpu"]["needed"], 80 * kGiB);
  EXPECT_TRUE(std::filesystem::is_empty(files.path()));
}

TEST(MemoryPlan, AJobThatCannotFitIsRefusedBeforeItMakesAnything) {
  const TrainingRun run({"model.layers=100", "model.width=65536", "model.heads=128"});
  const Outcome outcome = run.try_train({}, 2);
  EXPECT_EQ(outcome.code, 2);
  EXPECT_EQ(count_of(outcome.err, "does not fit in memory"), 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("each host of 2 ranks"));
  EXPECT_FALSE(std::filesystem::exists(run.dir()));
}

TEST(MemoryPlan, ARealJobPeaksNearItsPlanThroughSaveAndRestore) {
  const Arguments settings = {"model.layers=8",     "model.width=512",       "model.heads=8",
                              "model.ffn=2048",     "train.steps=2",         "parallel.shard=full",
                              "train.batch_size=2", "checkpoint.buffer_mb=8"};
  const TrainingRun run(settings);
  run.train({"train.stop_at=1"}, 2);
  run.train({}, 2);
  rusage children{};
  getrusage(RUSAGE_CHILDREN, &children);

  const nlohmann::json plan = dry_run(small_settings() + settings + Arguments{"--ranks=2"});
  const double planned = plan["host"]["needed"].get<double>() / 2;
  EXPECT_NEAR(children.ru_maxrss * 1024.0, planned, 0.1 * planned);
}

}  // namespace
}  // namespace troupe::training
