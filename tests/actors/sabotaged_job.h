// A whole job of three ranks in this process, whose kernels a test can spoil or hold up.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "actors/job.h"
#include "checkpoint/catalog.h"
#include "diagnostics/dump_notes.h"
#include "diagnostics/log.h"
#include "tests/actors/sabotaged_backend.h"
#include "tests/compute/thread_ranks.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/training_run.h"
#include "training/origins.h"

namespace troupe::actors {

inline constexpr int kRanks = 3;

/// Called on each rank before it trains.
using Sabotage = std::function<void(compute::SabotagedBackend&, training::Trainer&)>;

class Job {
 public:
  explicit Job(const Arguments& settings = {})
      : settings_(Arguments{"run.dir=/run", "data.train=/book.txt"} + small_settings() +
                  Arguments{"train.steps=5", "train.precision=fp32", "model.dropout=0.1"} +
                  settings) {
    if (std::getenv("TROUPE_CUDA_MODULE") != nullptr) settings_.emplace_back("run.device=cuda");
    write_file(fs, "/book.txt", sample_text(20'000));
  }
  ~Job() { diagnostics::log().copy_to(nullptr); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  ExitCode train(const Sabotage& sabotage = {}) {
    const training::SettingsRequest request(fs, settings_);
    std::array<ExitCode, kRanks> codes{};
    const auto open = [&](compute::Communicator& communicator) {
      training::Run run = training::open_run(fs, communicator, request);
      auto decorated = std::make_unique<compute::SabotagedBackend>(std::move(run.backend));
      compute::SabotagedBackend& backend = *decorated;
      run.backend = std::move(decorated);
      run.trainer = training::begin_anew({fs, communicator, backend, request}).trainer;
      if (sabotage) sabotage(backend, *run.trainer);
      backend.downloads = 0;
      return run;
    };
    compute::testing::run_on_ranks(kRanks, [&](compute::Communicator& communicator) {
      codes.at(communicator.place().rank) =
          run_job(communicator, request.given(), asked_to_leave, open);
    });
    EXPECT_THAT(codes, testing::Each(codes[0]));
    return codes[0];
  }

  /// The ids of rows of a step's global batch.
  std::vector<std::int64_t> examples(std::int64_t step, Range rows) {
    const training::Experiment experiment =
        training::SettingsRequest(fs, settings_).resolve(fs, {});
    Batch batch;
    experiment.dataset.train().fill((step - 1) * experiment.settings.train.batch_size, {&rows, 1},
                                    {&batch, 1});
    return batch.example_ids;
  }

  static Path dump(std::int64_t step) { return "/run/dumps/step_" + std::to_string(step); }
  diagnostics::Fault fault(std::int64_t step) {
    return diagnostics::read_notes(fs, dump(step)).value().fault.value();
  }
  State state(std::int64_t step) { return read_state(fs, "/run", step); }
  std::vector<std::int64_t> saved() { return checkpoint::list_steps(fs, "/run"); }
  std::string log() { return read_file(fs, "/run/logs/attempt-0001.log"); }

  FaultyFileSystem fs;
  std::atomic<bool> asked_to_leave = false;

 private:
  Arguments settings_;
};

}  // namespace troupe::actors
