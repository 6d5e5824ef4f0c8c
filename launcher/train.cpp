// troupe train [CONFIG.toml] [section.key=value ...]
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <optional>

#include "actors/job.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/job_environment.h"
#include "launcher/ranks.h"
#include "launcher/signals.h"
#include "training/memory/dry_run.h"
#include "training/run.h"
#include "training/settings_table.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

using Clock = std::chrono::steady_clock;

/// Starting MPI on many hosts takes a while, whatever the timeout.
constexpr std::chrono::seconds kLeastTimeToMeet{60};
/// For the ranks to exit, and for the difference between the hosts' clocks.
constexpr std::chrono::seconds kSlurmMargin{5};

/// Leaves any mistake for the ranks to find again, and to report together.
std::optional<training::SettingsRequest> read_if_valid(const std::vector<std::string>& arguments) {
  try {
    return training::SettingsRequest(local_file_system(), arguments);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Hosts may differ in their cores and in where they keep things. What is there is checked later.
void check_same_settings(compute::Communicator& communicator,
                         const training::SettingsRequest& request) {
  training::Values given = request.given_values();
  std::erase_if(given, [](const auto& item) {
    return item.first == "run.threads" || item.first == "run.dir" ||
           training::find_setting(item.first).on_resume == training::OnResume::kByContent;
  });
  training::check_ranks_agree(communicator, "the ranks were given different settings",
                              training::to_lines(given));
}

/// The earlier of the user's and Slurm's.
std::optional<training::Deadline> find_deadline(Clock::time_point launch_time, double time_limit) {
  std::optional<training::Deadline> deadline;
  if (time_limit > 0) {
    // A century is none, and far from overflowing the clock.
    const std::chrono::duration<double> limit(std::min(time_limit, 3e9));
    deadline = {launch_time + std::chrono::round<Clock::duration>(limit), "run.time_limit"};
  }
  if (const auto end = allocation_end()) {
    const auto time = Clock::now() + (*end - std::chrono::system_clock::now()) - kSlurmMargin;
    if (!deadline || time < deadline->time) deadline = {time, "Slurm's time limit"};
  }
  return deadline;
}

training::Run open_run(compute::Communicator& communicator,
                       const training::SettingsRequest& request, Clock::time_point launch_time) {
  ranks_have_met();
  std::optional<training::Deadline> deadline;
  if (communicator.place().rank == 0) {
    deadline = find_deadline(launch_time, request.given().run.time_limit);
  }
  const auto idle_cores = idle_cores_warning(communicator.place().local_size);
  training::Run run = training::open_run(local_file_system(), communicator, request, deadline);
  if (idle_cores && run.backend->info().is_host) diagnostics::log().warning(*idle_cores);
  defer_signals();
  return run;
}

ExitCode train(const std::vector<std::string>& arguments) {
  const Clock::time_point launch_time = Clock::now();
  catch_signals();
  if (output_is_terminal()) diagnostics::log().allow_status();
  std::optional<training::SettingsRequest> request = read_if_valid(arguments);
  const std::chrono::seconds timeout(request ? std::llround(request->given().parallel.timeout_s)
                                             : 0);
  expect_ranks_within(std::max(kLeastTimeToMeet, timeout));

  return run_on_ranks([&](compute::Communicator& communicator) {
    training::together(communicator, [&] {
      if (!request) request.emplace(local_file_system(), arguments);
    });
    check_same_settings(communicator, *request);
    return actors::run_job(
        communicator, request->given(), asked_to_leave(),
        [&](compute::Communicator& watched) { return open_run(watched, *request, launch_time); });
  });
}

struct TrainOptions {
  std::vector<std::string> settings;
  bool dry_run = false;
  bool json = false;
  training::DryRunOptions machines;
};

ExitCode print_plan(const TrainOptions& options) {
  return run_on_ranks([&](compute::Communicator& communicator) {
    std::optional<training::SettingsRequest> request;
    training::together(communicator,
                       [&] { request.emplace(local_file_system(), options.settings); });
    const training::DryRun plan =
        training::dry_run(local_file_system(), communicator, *request, options.machines);
    if (communicator.place().rank == 0) fmt::print("{}\n", options.json ? plan.json : plan.text);
    return plan.fits ? ExitCode::kSuccess : ExitCode::kBadInput;
  });
}

ExitCode train_or_plan(const TrainOptions& options) {
  if (options.dry_run) return print_plan(options);
  if (options.json || options.machines != training::DryRunOptions{}) {
    throw InputError(
        "--json, --ranks, --ranks-per-host, --device-gib and --host-gib need --dry-run");
  }
  return train(options.settings);
}

}  // namespace

void add_train_command(Command& program) {
  const auto options = std::make_shared<TrainOptions>();
  training::DryRunOptions& machines = options->machines;
  program
      .subcommand("train", "Train a model, alone or under mpirun. The same command again resumes.")
      .optional("SETTINGS", &options->settings, "[CONFIG.toml] [section.key=value ...]")
      .flag("--dry-run", &options->dry_run, "Print the memory plan, and write nothing")
      .flag("--json", &options->json, "Print that plan as one JSON object")
      .optional("--ranks", &machines.ranks, "Plan for so many ranks")
      .optional("--ranks-per-host", &machines.ranks_per_host, "Plan for so many ranks on each host")
      .optional("--device-gib", &machines.device_gib, "Plan for GPUs of so many GiB")
      .optional("--host-gib", &machines.host_gib, "Plan for hosts of so many GiB")
      .footer(training::settings_help)
      .action([options] { return train_or_plan(*options); });
}

}  // namespace troupe::launcher
