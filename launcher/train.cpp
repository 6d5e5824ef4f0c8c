// troupe train [CONFIG.toml] [section.key=value ...]
#include <chrono>
#include <memory>
#include <optional>

#include "actors/job.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/job_environment.h"
#include "launcher/ranks.h"
#include "launcher/signals.h"
#include "training/run.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

ExitCode train(const std::vector<std::string>& arguments) {
  const auto launch_time = std::chrono::steady_clock::now();
  catch_signals();
  if (output_is_terminal()) diagnostics::log().allow_status();

  return run_on_ranks([&](compute::Communicator& communicator) {
    FileSystem& fs = local_file_system();
    std::optional<training::SettingsRequest> request;
    training::together(communicator, [&] { request.emplace(fs, arguments); });

    const auto idle_cores = idle_cores_warning(communicator.place().local_size);
    const training::Run run = training::open_run(fs, communicator, *request);
    if (idle_cores && run.backend->info().is_host) diagnostics::log().warning(*idle_cores);
    return actors::run_job(run, {defer_signals(), launch_time});
  });
}

}  // namespace

void add_train_command(Command& program) {
  const auto arguments = std::make_shared<std::vector<std::string>>();
  program
      .subcommand("train", "Train a model, alone or under mpirun. The same command again resumes.")
      .optional("SETTINGS", arguments.get(), "[CONFIG.toml] [section.key=value ...]")
      .footer(training::settings_help)
      .action([arguments] { return train(*arguments); });
}

}  // namespace troupe::launcher
