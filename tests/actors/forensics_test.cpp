// Whole jobs of three ranks in this process, with faults planted in one rank's device. They run on
// the GPUs of TROUPE_CUDA_MODULE where that is set.
#include "training/forensics.h"

#include <gmock/gmock.h>

#include <cerrno>
#include <cstdlib>

#include <limits>
#include <set>

#include "actors/job.h"
#include "checkpoint/catalog.h"
#include "core/bfloat16.h"
#include "diagnostics/dump_dir.h"
#include "diagnostics/dump_writer.h"
#include "diagnostics/log.h"
#include "tests/actors/sabotaged_job.h"
#include "tests/compute/thread_ranks.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/training_run.h"
#include "training/origins.h"

namespace troupe::actors {
namespace {

using compute::Matrix;
using compute::SabotagedBackend;
using diagnostics::DumpDir;
using diagnostics::Fault;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using training::Trainer;

constexpr int kEveryRank = -1;

void overwrite(compute::Backend& backend, void* place, DType dtype, float value) {
  const Bfloat16 narrow = Bfloat16::from(value);
  backend.upload(place, dtype == DType::kFloat32 ? std::as_bytes(std::span<const float>(&value, 1))
                                                 : std::as_bytes(std::span(&narrow, 1)));
}

/// A Sabotage that sets the last number of one kernel's result.
struct Plant {
  std::string_view kernel;
  /// Counted within the micro-batch.
  int call = 0;
  std::set<std::int64_t> steps = {3};
  bool recurs_in_replay = true;
  int rank = 1;
  std::size_t micro_batch = 0;
  float value = std::numeric_limits<float>::infinity();

  void operator()(SabotagedBackend& backend, const Trainer& trainer) const {
    if (rank != kEveryRank && backend.collectives().rank() != rank) return;
    const auto left = std::make_shared<std::set<std::int64_t>>(steps);
    backend.armed = [this, &trainer] { return steps.contains(trainer.step() + 1); };
    backend.after_kernel = [this, &backend, &trainer, left, begun = std::size_t{0}, calls = 0](
                               std::string_view name, const Matrix& result) mutable {
      if (name == "embedding") {
        ++begun;
        calls = 0;
      }
      if (name != kernel || calls++ != call) return;
      if ((begun - 1) % trainer.model().micro_batch_rows().size() != micro_batch) return;
      if (left->erase(trainer.step() + 1) == 0 && !recurs_in_replay) return;
      overwrite(backend, result.slice_rows(result.rows - 1, 1).slice_cols(result.cols - 1, 1).data,
                result.dtype, value);
    };
  }
};

// A block has four linear layers, and backward meets the classifier and the last block first.
const Plant kInSecondMlpIn{"linear", 6};
const Plant kInFirstActivationBackward{"activation_backward", 1};
const Plant kInSecondMlpOutGradient{"weight_gradient", 1};

/// The weights of the first matrix of blocks/1 of which the rank owns rows.
const compute::StatePiece& piece_of_second_block(const Trainer& trainer) {
  return *std::ranges::find_if(trainer.model().learner().state(), [](const auto& piece) {
    return piece.parameter->name.starts_with("blocks/1/") && piece.parameter->is_matrix();
  });
}

State healthy_state(const Arguments& settings, std::int64_t step) {
  Job job(settings + Arguments{"train.stop_at=" + std::to_string(step)});
  job.train();
  return job.state(step);
}

std::string summary(const Fault& fault) {
  return fault.pass + " " + fault.op + " " + fault.layer + " on " + std::to_string(fault.rank);
}

/// The dump is valid, and only the fault's node is bad in it.
void expect_evidence(Job& job, const Fault& fault) {
  const DumpDir dir(job.fs, Job::dump(fault.step));
  ASSERT_EQ(dir.devices().size(), kRanks);
  EXPECT_EQ(fault.device, dir.devices()[fault.rank]);
  for (int rank = 0; rank < kRanks; ++rank) {
    const std::string node = diagnostics::rank_folder(rank) + diagnostics::without_rank(fault.node);
    EXPECT_EQ(dir.node(node, dir.devices()[rank]).op, fault.op);
  }
  const auto bad = dir.find(diagnostics::has_inf_or_nan);
  ASSERT_EQ(bad.size(), 1);
  EXPECT_EQ(bad[0].node + bad[0].device, fault.node + fault.device);
  ASSERT_THAT(fault.inputs, Not(IsEmpty()));
  for (const diagnostics::OperandFacts& input : fault.inputs) {
    EXPECT_FALSE(input.range.has_inf_or_nan()) << input.role;
    if (fault.is_reduction) continue;  // It has overwritten its input.
    const HostTensor dumped = dir.tensor(dir.watched(input.tensor).at(0)).value();
    EXPECT_EQ(diagnostics::range_of(dumped.view()).max, input.range.max) << input.role;
  }
  EXPECT_THAT(job.log(), HasSubstr(diagnostics::headline(fault)));
}

class PlantedOverflow : public testing::TestWithParam<Arguments> {
 protected:
  /// Of the 7 sequences rank 1 has the fourth and fifth, in one micro-batch or in the first two.
  static bool has_micro_batches() { return GetParam().size() > 1; }

  Fault stop_at(Plant plant) {
    plant.micro_batch = has_micro_batches() ? 1 : 0;
    EXPECT_EQ(job_.train(plant), ExitCode::kNonFinite);
    EXPECT_THAT(job_.saved(), ElementsAre(2));
    const Fault fault = job_.fault(3);
    expect_evidence(job_, fault);
    EXPECT_EQ(fault.micro_batch, plant.micro_batch);
    EXPECT_EQ(fault.examples, job_.examples(3, {has_micro_batches() ? 4 : 3, 5}));
    EXPECT_THAT(fault.also_on_ranks, IsEmpty());
    return fault;
  }

  Job job_{GetParam()};
};

TEST_P(PlantedOverflow, IsNamedInTheForwardPassAndTheLastGoodStateIsSaved) {
  const Fault fault = stop_at(kInSecondMlpIn);
  EXPECT_EQ(summary(fault), "forward linear blocks/1/mlp_in on 1");
  EXPECT_EQ(fault.inputs.at(0).tensor, "rank_1/blocks/1/mlp_norm:1");
  EXPECT_EQ(fault.affected_examples, job_.examples(3, {4, 5}));
  EXPECT_THAT(fault.received_by_ranks, ElementsAre(0, 2));
  EXPECT_THAT(differences(job_.state(2), healthy_state(GetParam(), 2)), IsEmpty());
}

TEST_P(PlantedOverflow, IsNamedInTheBackwardPass) {
  const Fault fault = stop_at(kInFirstActivationBackward);
  EXPECT_EQ(summary(fault), "backward activation blocks/0/activation on 1");
  EXPECT_EQ(fault.node, "rank_1/gradients/blocks/0/activation");
  EXPECT_EQ(fault.affected_examples, job_.examples(3, {4, 5}));
  EXPECT_THAT(fault.received_by_ranks, ElementsAre(0, 2));
}

TEST_P(PlantedOverflow, IsNamedInTheOptimizerAndTheLastCheckpointStands) {
  Job job(GetParam() + Arguments{"checkpoint.every_steps=2", "debug.on_nan=skip"});
  std::string parameter;
  const ExitCode code = job.train([&](SabotagedBackend& backend, const Trainer& trainer) {
    if (backend.collectives().rank() != 1) return;
    const compute::StatePiece& piece = piece_of_second_block(trainer);
    parameter = piece.parameter->name;
    backend.armed = [&] { return trainer.step() == 2; };
    // A finite moment, from which the real kernel computes a change that overflows.
    backend.before_update = [&](const compute::AdamWArgs& args) {
      if (piece.values < args.weights || piece.values >= args.weights + args.count) return;
      overwrite(backend, args.first_moments + (piece.values - args.weights), DType::kFloat32,
                3e38F);
      overwrite(backend, args.second_moments + (piece.values - args.weights), DType::kFloat32, 0);
    };
  });
  EXPECT_EQ(code, ExitCode::kNonFinite);
  EXPECT_THAT(job.saved(), ElementsAre(2));
  const Fault fault = job.fault(3);
  EXPECT_EQ(summary(fault), "optimizer adamw " + parameter + " on 1");
  EXPECT_EQ(fault.examples, job.examples(3, {0, 7}));
  EXPECT_THAT(fault.also_on_ranks, IsEmpty());
  expect_evidence(job, fault);
}

TEST_P(PlantedOverflow, ThatVanishesOnReplayNamesItsRankAndLeavesNoTrace) {
  // Only the rank that owns this number's row receives it, and that is not rank 1.
  Plant plant = kInSecondMlpOutGradient;
  plant.recurs_in_replay = false;
  EXPECT_EQ(job_.train(plant), ExitCode::kSuccess);
  const std::string log = job_.log();
  EXPECT_THAT(log, testing::ContainsRegex(
                       "transient: rank 1 on [^ ]+ made it, in its own gradient of blocks/1\n"));
  EXPECT_THAT(differences(job_.state(5), healthy_state(GetParam(), 5)), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    , PlantedOverflow,
    testing::Values(Arguments{"parallel.shard=optimizer"},
                    Arguments{"parallel.shard=full", "train.recompute=true",
                              "train.micro_batch_size=1", "train.precision=bf16"}),
    [](const auto& test) { return test.index == 0 ? "Plain" : "ShardedInBf16"; });

TEST(Forensics, NamesTheExampleOfASourceRowAndDumpsEveryOpOfAnEncoder) {
  for (const auto& [settings, origin] :
       {std::pair{Arguments{"model.name=transformer"}, "encoder/blocks/0/mlp_in"},
        {Arguments{"model.name=lstm_seq2seq", "model.heads=1"}, "encoder/layers/0/"}}) {
    Job job(settings + Arguments{"data.train=/pairs.tsv", "train.batch_tokens=0", "debug.watch=*",
                                 "debug.watch_every=2"});
    // Counted among the targets, the last row of the sources would be in the first example.
    std::string pairs;
    for (char letter = 'a'; letter <= 'z'; ++letter)
      pairs += letter + std::string("\tlong targets\n");
    write_file(job.fs, "/pairs.tsv", pairs);
    EXPECT_EQ(job.train(Plant{.kernel = "linear", .value = NAN}), ExitCode::kNonFinite);
    const Fault fault = job.fault(3);
    EXPECT_THAT(fault.layer, testing::StartsWith(origin));
    ASSERT_EQ(fault.examples.size(), 2);
    EXPECT_THAT(fault.affected_examples, ElementsAre(fault.examples.back()));
    expect_evidence(job, fault);
    EXPECT_THAT(DumpDir(job.fs, Job::dump(3)).watched("batch/source_tokens"), Not(IsEmpty()));

    const DumpDir watched(job.fs, Job::dump(2));
    for (const diagnostics::Datum& datum : watched.data()) {
      EXPECT_THAT(datum.node, testing::MatchesRegex("rank_.(/[a-z_0-9]+)+"));
    }
  }
}

TEST(Forensics, BlamesTheReductionWhenOnlyTheSumOverflows) {
  Job job;
  Plant plant = kInSecondMlpOutGradient;
  plant.rank = kEveryRank;
  plant.value = 2e38F;
  EXPECT_EQ(job.train(plant), ExitCode::kNonFinite);
  const Fault fault = job.fault(3);
  EXPECT_EQ(summary(fault), "backward reduce_scatter blocks/1/mlp_out/weight on 2");
  EXPECT_EQ(fault.inputs.at(0).range.max, 2e38F);
  expect_evidence(job, fault);
}

TEST(Forensics, BlamesTheNormWhenOnlyASquareOverflows) {
  Job job;
  Plant plant = kInSecondMlpOutGradient;
  plant.value = 1e30F;
  EXPECT_EQ(job.train(plant), ExitCode::kNonFinite);
  EXPECT_EQ(summary(job.fault(3)), "optimizer gradient_norm blocks/1/mlp_out/weight/norm on 2");
  expect_evidence(job, job.fault(3));
}

TEST(Forensics, NeverSavesWeightsThatWereSpoiledBetweenUpdates) {
  Job job({"debug.on_nan=skip"});
  std::string parameter;
  const ExitCode code = job.train([&](SabotagedBackend& backend, const Trainer& trainer) {
    if (backend.collectives().rank() != 1) return;
    const compute::StatePiece& piece = piece_of_second_block(trainer);
    parameter = piece.parameter->name;
    backend.armed = [&] { return trainer.step() == 2; };
    backend.after_kernel = [&](std::string_view kernel, const Matrix& /*result*/) {
      if (kernel == "embedding") overwrite(backend, piece.values, DType::kFloat32, std::nanf(""));
    };
  });
  EXPECT_EQ(code, ExitCode::kNonFinite);
  EXPECT_THAT(job.saved(), IsEmpty());
  EXPECT_THAT(job.log(), HasSubstr(parameter + ":0 was already not finite"));
  EXPECT_THAT(job.log(), HasSubstr("the state on rank 1 is not finite and was not saved"));
}

TEST(Forensics, EndsARunWhoseTransientFaultsKeepComing) {
  Job job;
  Plant plant = kInSecondMlpIn;
  plant.steps = {1, 2, 4};
  plant.recurs_in_replay = false;
  EXPECT_EQ(job.train(plant), ExitCode::kNonFinite);
  EXPECT_THAT(job.log(), testing::ContainsRegex(
                             "steps 1, 2, 4 each had .* rank 1 on [^ ]+ made it, in its own loss"));
  EXPECT_THAT(differences(job.state(4), healthy_state({}, 4)), IsEmpty());
}

TEST(Forensics, SkipsABatchWithoutChangingTheState) {
  Job job({"debug.on_nan=skip", "checkpoint.every_steps=1", "checkpoint.keep=9"});
  EXPECT_EQ(job.train(kInSecondMlpIn), ExitCode::kSuccess);
  EXPECT_EQ(summary(job.fault(3)), "forward linear blocks/1/mlp_in on 1");
  EXPECT_THAT(differences(job.state(3), job.state(2)), ElementsAre(testing::StartsWith("step/")));
  EXPECT_THAT(differences(job.state(4), job.state(3)), Not(IsEmpty()));
  const auto last = checkpoint::read_metadata(job.fs, checkpoint::checkpoint_folder("/run", 5));
  EXPECT_EQ(last.update_count, 4);
  EXPECT_THAT(last.data_state, HasSubstr("position 35\n"));
  EXPECT_THAT(read_file(job.fs, "/run/metrics.jsonl"), HasSubstr(R"({"step":3,"loss":null)"));
}

TEST(Forensics, StopsSkippingWhenEveryBatchFails) {
  Job job({"debug.on_nan=skip", "train.steps=99", "model.layers=1", "train.batch_size=3"});
  Plant plant{"linear"};
  for (int step = 3; step < 99; ++step) plant.steps.insert(step);
  EXPECT_EQ(job.train(plant), ExitCode::kNonFinite);
  EXPECT_THAT(job.saved(), ElementsAre(2 + training::Forensics::kMostSkipsInARow));
}

TEST(Forensics, AddsNoWaitForTheDeviceToAHealthyStep) {
  Job job;
  int before_last_update = 0;
  job.train([&](SabotagedBackend& backend, const Trainer& /*trainer*/) {
    if (backend.collectives().rank() != 0) return;
    backend.armed = [&] {
      before_last_update = backend.downloads;
      return false;
    };
  });
  EXPECT_EQ(before_last_update, 4);
  EXPECT_FALSE(exists(job.fs, "/run/dumps"));
}

TEST(Watching, ChangesNoBitAndDumpsWhatTheCheckpointHolds) {
  const Arguments settings = {"train.micro_batch_size=2", "train.steps=4"};
  Job job(settings + Arguments{"debug.watch=blocks/1/mlp_*, optimizer/final_norm/,rank_2/loss",
                               "debug.watch_every=2"});
  EXPECT_EQ(job.train(), ExitCode::kSuccess);
  const State state = job.state(4);
  EXPECT_THAT(differences(state, healthy_state(settings, 4)), IsEmpty());
  EXPECT_THAT(job.fs.list("/run/dumps"), ElementsAre("step_2", "step_4"));

  const DumpDir dir(job.fs, Job::dump(4));
  EXPECT_EQ(dir.watched("blocks/1/mlp_in", dir.devices().at(2)).size(), 2) << "one per micro-batch";
  EXPECT_EQ(dir.watched("loss").at(0).device, dir.devices().at(2));
  const auto updated = dir.watched("optimizer/final_norm/weight");
  EXPECT_THAT(state, testing::Contains(testing::Pair(HasSubstr("final_norm/weight"),
                                                     *dir.tensor(updated.at(0)))));
  for (const diagnostics::Datum& datum : dir.data()) {
    EXPECT_THAT(datum.node, testing::MatchesRegex(
                                "rank_./(blocks/1/mlp_|optimizer/final_norm/).*|rank_2/loss"));
  }
}

TEST(Watching, AnOrderDumpsOneStepWithTheFirstRanksPatterns) {
  Job job({"train.stop_at=3"});
  std::vector<std::shared_ptr<const diagnostics::Dump>> dumps;
  job.train([&](SabotagedBackend& backend, Trainer& trainer) {
    training::Forensics forensics(trainer, backend,
                                  {.write = [&](const auto& dump) { dumps.push_back(dump); }});
    forensics.order_dump(backend.collectives().rank() == 0 ? "classifier" : "");
    for (int step = 0; step < 2; ++step) {
      forensics.begin_step();
      trainer.forward_backward();
      training::StepOutcome outcome = trainer.update({});
      forensics.end_step(outcome);
    }
  });
  ASSERT_EQ(dumps.size(), 1);
  const auto written = diagnostics::DumpFolder(job.fs, "/dumps", 1 << 20).write(*dumps[0]);
  EXPECT_EQ(written.root, "/dumps/step_1");
  EXPECT_EQ(written.notes.tensors, kRanks);
  EXPECT_FALSE(written.notes.expendable);
}

TEST(Watching, ADiskThatHangsOnADumpHoldsUpNoStepSaveOrSignal) {
  Job job({"debug.watch=*", "debug.max_dump_mb=1", "train.steps=100000", "checkpoint.every_steps=4",
           "checkpoint.keep=1"});
  job.fs.before_each([&](const FaultyFileSystem::Operation& operation) {
    if (operation.name != "make_directory" || operation.path != "/run/dumps") return;
    wait_until("a checkpoint", [&] { return !job.saved().empty(); });
    job.asked_to_leave = true;
    wait_until("the job's last words", [&] { return count_of(job.log(), "left on a signal") > 0; });
  });
  EXPECT_EQ(job.train(), ExitCode::kPreempted);
  EXPECT_THAT(job.log(), HasSubstr("the dump of step 3 was dropped"));
  EXPECT_THAT(job.log(), HasSubstr("debug.max_dump_mb left no room for"));
  EXPECT_THAT(job.fs.list("/run/dumps"), ElementsAre("step_2"));
}

TEST(Watching, ADumpThatCannotBeWrittenIsSaidOnceAndStopsNothing) {
  Job job({"debug.watch=classifier"});
  job.fs.before_each([](const FaultyFileSystem::Operation& operation) {
    if (operation.name == "create" && count_of(operation.path.string(), "/dumps/") > 0) {
      FaultyFileSystem::fail(operation, ENOSPC);
    }
  });
  EXPECT_EQ(job.train(), ExitCode::kSuccess);
  EXPECT_EQ(count_of(job.log(), "was not dumped"), 1);
  EXPECT_THAT(job.saved(), ElementsAre(5));
}

}  // namespace
}  // namespace troupe::actors
