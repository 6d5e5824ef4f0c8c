// troupe doctor [CONFIG.toml] [section.key=value ...]
#include <fmt/core.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "compute/device_gpu.h"
#include "core/host_name.h"
#include "core/printable.h"
#include "launcher/commands.h"
#include "launcher/doctor_checks.h"
#include "launcher/ranks.h"
#include "training/settings_request.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

using Json = nlohmann::ordered_json;

struct Arguments {
  std::vector<std::string> settings;
  bool quick = false;
  bool json = false;
};

std::string as_text(int rank, const compute::DeviceInfo& device, const Findings& findings) {
  std::string text = fmt::format("{}: {}\n", training::name_of_rank(rank), device.description);
  for (const auto& [key, label, value, unit] : findings.readings) {
    const int decimals = unit.empty() || value >= 100 ? 0 : 2;
    text += fmt::format("  {:<28}{:>10.{}f}{}{}\n", label, value, decimals, unit.empty() ? "" : " ",
                        unit);
  }
  for (const std::string& problem : findings.problems) text += "  PROBLEM: " + problem + "\n";
  return printable(text);
}

std::string as_json(int rank, const compute::DeviceInfo& device, const Findings& findings) {
  Json json{{"rank", rank},
            {"host", host_name()},
            {"device", device.kind},
            {"description", device.description},
            {"problems", findings.problems}};
  for (const Reading& reading : findings.readings) json[reading.key] = reading.value;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print(const std::vector<std::string>& ranks, double problems, bool json) {
  if (json) {
    Json report{{"ok", problems == 0}, {"ranks", Json::array()}};
    for (const std::string& rank : ranks) report["ranks"].push_back(Json::parse(rank));
    fmt::print("{}\n", report.dump(2));
    return;
  }
  for (const std::string& rank : ranks) fmt::print("{}", rank);
  fmt::print("{} problem{} found\n", problems, problems == 1 ? "" : "s");
}

ExitCode doctor(compute::Communicator& communicator, const Arguments& arguments) {
  FileSystem& fs = local_file_system();
  training::Settings settings;
  training::together(communicator,
                     [&] { settings = training::SettingsRequest(fs, arguments.settings).given(); });
  compute::DeviceOptions options = device_options(settings);
  options.check_gpu = false;  // It would stop at the first rank that fails.
  std::unique_ptr<compute::Backend> backend;
  training::together(communicator, [&] { backend = open_device(communicator, options); });

  Findings findings;
  training::together(communicator, [&] { check_device(*backend, arguments.quick, findings); });
  training::together(communicator, [&] { time_device(*backend, arguments.quick, findings); });
  examine_links(*backend, arguments.quick, findings);
  examine_disk(fs, communicator, settings.run.dir, arguments.quick, findings);

  const int rank = communicator.place().rank;
  auto problems = static_cast<double>(findings.problems.size());
  communicator.sum({&problems, 1});
  const auto ranks = communicator.all_gather(
      (arguments.json ? as_json : as_text)(rank, backend->info(), findings));
  if (rank == 0) print(ranks, problems, arguments.json);
  return problems == 0 ? ExitCode::kSuccess : ExitCode::kFailure;
}

}  // namespace

void add_doctor_command(Command& program) {
  const auto arguments = std::make_shared<Arguments>();
  program
      .subcommand("doctor",
                  "Check and time the devices, the links between ranks and the disk. Start it as "
                  "you would start training.")
      .optional("SETTINGS", &arguments->settings,
                "[CONFIG.toml] [section.key=value ...], of which run.device, run.threads, "
                "run.share_gpu, run.dir and parallel.timeout_s count")
      .flag("--quick", &arguments->quick, "Use small sizes, which understate the rates")
      .flag("--json", &arguments->json, "Print JSON")
      .action([arguments] {
        return run_on_ranks(
            [&](compute::Communicator& communicator) { return doctor(communicator, *arguments); });
      });
}

}  // namespace troupe::launcher
