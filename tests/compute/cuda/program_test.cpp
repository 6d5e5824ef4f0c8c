// The program itself and its devices. The GPU is the emulated one if TROUPE_CUDA_MODULE names it.
#include <nlohmann/json.hpp>

#include "compute/device.h"
#include "compute/parallel/solo_communicator.h"
#include "tests/end_to_end/expectations.h"

namespace troupe {
namespace {

const Arguments kOnGpu{"run.device=cuda", "run.share_gpu=true"};

Outcome run_with(const Arguments& environment, const Arguments& command) {
  return Process(command, environment).wait();
}

class GpuProgram : public testing::Test {
 protected:
  void SetUp() override {
    compute::SoloCommunicator solo;
    device_ = compute::open_device(solo, {.threads = 1, .check_gpu = false})->info();
    if (device_.kind != "cuda") GTEST_SKIP() << "this machine has no GPU";
  }

  static void expect_losses(const TrainingRun& run, const TrainingRun& on_cpu, double tolerance) {
    EXPECT_THAT(column(run.metrics(), "loss"),
                Pointwise(DoubleNear(tolerance), column(on_cpu.metrics(), "loss")));
  }

  compute::DeviceInfo device_;

  static void expect_cpus_losses_on_two_ranks_and_then_one(const Arguments& settings) {
    const TrainingRun on_cpu(settings);
    on_cpu.train();
    const TrainingRun run(settings + kOnGpu);
    run.train({stop_at(3)}, 2);
    run.train();
    expect_losses(run, on_cpu, 1e-4);
  }
};

const Arguments kFewSteps{"train.steps=6", "train.precision=fp32", "model.dropout=0.1",
                          "train.micro_batch_size=2"};

TEST_F(GpuProgram, TwoRanksTrainSaveAndResumeWithTheCpusLosses) {
  const TrainingRun on_cpu(kFewSteps);
  on_cpu.train();
  const TrainingRun run(kFewSteps + kOnGpu + Arguments{"checkpoint.every_steps=1"});
  const Outcome first = run.train({stop_at(3)}, 2);
  EXPECT_THAT(first.out + first.err, HasSubstr(device_.description));
  run.train({}, 2);
  expect_losses(run, on_cpu, 1e-4);
}

TEST_F(GpuProgram, ARunMovesFromTheCpuToTheGpuAndBack) {
  const TrainingRun on_cpu(kFewSteps);
  on_cpu.train();
  const TrainingRun run(kFewSteps);
  run.train({stop_at(2)});
  run.train(kOnGpu + Arguments{stop_at(4)});
  run.train();
  expect_losses(run, on_cpu, 1e-4);
}

TEST_F(GpuProgram, Bf16WithCudnnResumesBitForBit) {
  // A real GPU needs larger sizes to split its sums, which is where their order could change.
  const Arguments sizes =
      device_.description.starts_with("Emulated")
          ? Arguments{"model.width=16", "train.seq_len=128", "train.batch_size=2"}
          : Arguments{"model.width=128", "train.seq_len=1024", "train.batch_size=8"};
  const Arguments settings = sizes + Arguments{"train.steps=6", "optimizer.lr=0.001"};
  const TrainingRun on_cpu(settings);
  on_cpu.train();
  const TrainingRun straight(settings + kOnGpu + Arguments{"train.precision=bf16"});
  const Outcome outcome = straight.train();
  expect_losses(straight, on_cpu, 2e-2);
  if (TROUPE_HAS_CUDNN) {
    EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("slower kernel")));
  }

  const TrainingRun stopped(settings + kOnGpu + Arguments{"train.precision=bf16"});
  stopped.train({stop_at(3)});
  stopped.train();
  expect_same_bits(stopped, straight, 6);
}

TEST_F(GpuProgram, Fp8StaysCloseToBf16AndResumesBitForBit) {
  if (device_.eight_bit != compute::EightBit::kFp8) GTEST_SKIP() << "this GPU has no fp8";
  const bool is_emulated = device_.description.starts_with("Emulated");
  const Arguments sizes =
      is_emulated ? Arguments{"model.width=16", "train.batch_size=2"}
                  : Arguments{"model.width=128", "train.seq_len=1024", "train.batch_size=8"};
  const Arguments settings = sizes + kOnGpu + Arguments{"train.steps=6", "optimizer.lr=0.003"};
  const TrainingRun in_bf16(settings + Arguments{"train.precision=bf16"});
  in_bf16.train();
  const TrainingRun straight(settings + Arguments{"train.precision=fp8"});
  straight.train();
  expect_losses(straight, in_bf16, 2e-2);
  EXPECT_NE(column(straight.metrics(), "loss"), column(in_bf16.metrics(), "loss"));

  const TrainingRun stopped(settings + Arguments{"train.precision=fp8"});
  stopped.train({stop_at(3)});
  stopped.train();
  expect_same_bits(stopped, straight, 6);
}

TEST_F(GpuProgram, MuonHasTheCpusLossesOnTwoRanksAndThenOne) {
  const Arguments settings = kFewSteps + Arguments{"optimizer.name=muon"};
  expect_cpus_losses_on_two_ranks_and_then_one(settings);
}

const Arguments kAdafactor{"optimizer.name=adafactor", "optimizer.lr=0.01"};

TEST_F(GpuProgram, LlamaWithAdafactorHasTheCpusLossesOnTwoRanksAndThenOne) {
  const Arguments settings =
      kFewSteps + kAdafactor +
      Arguments{"model.hparams=llama-tiny", "model.kv_heads=1", "model.ffn=24"};
  expect_cpus_losses_on_two_ranks_and_then_one(settings);
}

TEST(Adafactor, ResumesBitForBitOrOnOtherRanksAndItsCheckpointsCanBeAveraged) {
  const Arguments settings = kFewSteps + kAdafactor + Arguments{"model.width=16"};
  const TrainingRun straight(settings);
  straight.train({}, 2);
  const TrainingRun stopped(settings);
  stopped.train({stop_at(3)}, 2);
  stopped.train({}, 2);
  expect_same_bits(stopped, straight, 6);

  const TrainingRun moved(settings);
  moved.train({stop_at(2), "parallel.shard=full"}, 3);
  moved.train();
  EXPECT_THAT(column(moved.metrics(), "loss"),
              Pointwise(DoubleNear(1e-4), column(straight.metrics(), "loss")));

  const std::string mean = (moved.files / "mean").string();
  const Outcome averaged = run_troupe({"ckpt", "average", "--to", mean,
                                       moved.checkpoint(2).string(), moved.checkpoint(6).string()});
  ASSERT_EQ(averaged.code, 0) << averaged;
  const auto shown = nlohmann::json::parse(run_troupe({"ckpt", "show", "--json", mean}).out);
  const auto shape_of = [&](const std::string& variable, const std::string& slot) {
    return shown.at("tensors")
        .at("model/blocks/0/qkv/" + variable + "/.OPTIMIZER_SLOT/optimizer/" + slot +
            "/.ATTRIBUTES/VARIABLE_VALUE")
        .at("shape")
        .get<std::vector<int>>();
  };
  EXPECT_THAT(shape_of("weight", "v_row"), ElementsAre(48));
  EXPECT_THAT(shape_of("weight", "v_column"), ElementsAre(3, 16));
  EXPECT_THAT(shape_of("bias", "v"), ElementsAre(48));
}

TEST(DeviceChoice, AGpuThatCannotBeUsedStopsAllRanksWithOneMessage) {
  const TrainingRun run({"run.device=auto", "train.steps=1"});
  const Arguments broken{"TROUPE_CUDA_MODULE=" + run.files.write("module.so", "not a library")};
  const Outcome outcome =
      run_with(broken + Arguments{"CUDA_VISIBLE_DEVICES=0"}, run.command({}, 2));
  expect_failure(outcome, 2, "cannot load the CUDA module");
  EXPECT_THAT(outcome.err, HasSubstr("run.device=cpu"));

  EXPECT_EQ(run_with(broken + Arguments{"CUDA_VISIBLE_DEVICES="}, run.command()).code, 0);
}

TEST(DeviceChoice, AskingForCudaNeverGivesTheCpu) {
  const TrainingRun run({"run.device=cuda"});
  expect_failure(run_with({"CUDA_VISIBLE_DEVICES="}, run.command()), 2, "cannot use a GPU");
}

TEST(Doctor, ReportsEveryRankAndLeavesNothingBehind) {
  const ScratchDir scratch;
  const Outcome outcome = run_troupe({"doctor", "--quick", "--json", "run.device=cpu",
                                      "run.threads=1", "run.dir=" + (scratch / "a/b").string()},
                                     2);
  ASSERT_EQ(outcome.code, 0) << outcome;
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report.at("ok"), true);
  ASSERT_EQ(report.at("ranks").size(), 2);
  for (const char* key : {"checks_passed", "float32_gflop_per_s", "memory_gb_per_s",
                          "reduce_scatter_gb_per_s", "all_reduce_us", "disk_write_gb_per_s"}) {
    EXPECT_GT(report.at("ranks").at(1).at(key).get<double>(), 0) << key;
  }
  EXPECT_THAT(listing(scratch.path()), IsEmpty());
}

TEST(Doctor, FailsWhereCheckpointsCannotBeKept) {
  const ScratchDir scratch;
  const Outcome outcome = run_troupe({"doctor", "--quick", "run.device=cpu", "run.threads=1",
                                      "run.dir=" + scratch.write("a-file", "")});
  EXPECT_EQ(outcome.code, 1) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("PROBLEM: cannot keep checkpoints in run.dir"));
}

}  // namespace
}  // namespace troupe
