// Takes a run's steps with NaN forensics on and off in turn, and prints a line for each step:
// "on" or "off", and its milliseconds. benchmarks/console_cost.py runs it and judges the result.
//
//   mpirun -np 2 forensics_cost [section.key=value ...]
#include <fmt/core.h>

#include <chrono>
#include <random>

#include "compute/network.h"
#include "launcher/openmp_spin.h"
#include "launcher/ranks.h"
#include "training/forensics.h"
#include "training/origins.h"

namespace troupe {
namespace {

double time_step(training::Trainer& trainer, training::Forensics& forensics, bool is_on) {
  trainer.model().learner().network().store.note_own_finiteness(is_on);
  const auto start = std::chrono::steady_clock::now();
  if (is_on) forensics.begin_step();
  trainer.forward_backward();
  training::StepOutcome outcome = trainer.update({});
  if (!outcome.finite) throw Error("a step was not finite");
  if (is_on) forensics.end_step(outcome);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

ExitCode measure(compute::Communicator& communicator, const std::vector<std::string>& arguments) {
  FileSystem& fs = local_file_system();
  const training::SettingsRequest request(fs, arguments);
  const auto backend = training::open_backend(communicator, request.given());
  const auto trainer = training::begin_anew({fs, communicator, *backend, request}).trainer;
  training::Forensics forensics(*trainer, *backend, {});

  // The order within each pair is drawn, alike on all ranks, so that no rhythm favours one side.
  std::mt19937 random(trainer->settings().run.seed);
  std::string lines;
  while (trainer->step() + 2 <= trainer->settings().train.steps) {
    const bool first = random() % 2 == 0;
    for (const bool is_on : {first, !first}) {
      lines += fmt::format("{} {}\n", is_on ? "on" : "off", time_step(*trainer, forensics, is_on));
    }
  }
  if (communicator.place().rank == 0) fmt::print("{}", lines);
  return ExitCode::kSuccess;
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  troupe::launcher::restart_with_short_spins(argv);
  return static_cast<int>(troupe::launcher::run_on_ranks(
      [&](auto& communicator) { return troupe::measure(communicator, {argv + 1, argv + argc}); }));
}
