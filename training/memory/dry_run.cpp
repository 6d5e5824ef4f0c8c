#include "training/memory/dry_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compute/device_nominal.h"
#include "training/local_model.h"
#include "training/memory/job_plan.h"
#include "training/memory/report.h"
#include "training/origins.h"
#include "training/together.h"

namespace troupe::training {
namespace {

using Json = nlohmann::ordered_json;

void check(const DryRunOptions& options, const Settings& given) {
  const auto bound = [](std::string_view flag, auto value, decltype(value) most) {
    if (value >= 0 && value <= most) return;
    throw InputError(fmt::format("{} is {}, but must lie between 0 and {}", flag, value, most));
  };
  constexpr int kMost = 65536;
  bound("--ranks", options.ranks, kMost);
  bound("--ranks-per-host", options.ranks_per_host, kMost);
  bound("--device-gib", options.device_gib, kMost);
  bound("--host-gib", options.host_gib, kMost);
  if (options.device_gib > 0 && given.run.device == compute::DeviceChoice::kCpu) {
    throw InputError("--device-gib describes a GPU; for run.device=cpu, give --host-gib");
  }
}

std::int64_t bytes_in(double gibibytes) { return static_cast<std::int64_t>(gibibytes * 0x1p30); }

Machine machine_for(compute::Communicator& communicator, const Settings& given,
                    const DryRunOptions& options) {
  Machine machine{.place = communicator.place()};
  if (options.device_gib > 0) {
    machine.device_bytes = bytes_in(options.device_gib);
    machine.device = compute::nominal_gpu_info(*machine.device_bytes);
    machine.device.description = "GPUs of " + memory_text(*machine.device_bytes);
  } else {
    machine = survey_machine(communicator, *open_backend(communicator, given), given);
  }
  if (options.host_gib > 0) machine.host_bytes = bytes_in(options.host_gib);

  compute::RankPlace& place = machine.place;
  if (options.ranks > 0) {
    constexpr int kUsualGpusPerHost = 8;
    const int ranks = static_cast<int>(options.ranks);
    place = {.size = ranks, .local_size = machine.device.is_host ? ranks : kUsualGpusPerHost};
  }
  if (options.ranks_per_host > 0) place.local_size = static_cast<int>(options.ranks_per_host);
  place.local_size = std::min(place.local_size, place.size);
  return machine;
}

std::string_view precision_name(const Workload& workload) {
  return training::precision_name(learner_options(workload.settings, workload.precision));
}

Json to_json(const Workload& workload, const Machine& machine, const MemoryPlan& plan,
             const std::vector<std::string>& remedies) {
  const auto total = [](std::int64_t bytes, const std::optional<std::int64_t>& capacity) {
    return Json{{"needed", bytes}, {"capacity", capacity ? Json(*capacity) : Json()}};
  };
  Json parts;
  for (const auto& [name, bytes] : parts_of(plan)) parts[std::string(name)] = bytes;
  return {{"fits", plan.fits(machine)},
          {"parameters", plan.parameters},
          {"precision", precision_name(workload)},
          {"ranks", machine.place.size},
          {"ranks_per_host", machine.place.local_size},
          {"micro_batch_size", plan.micro_batch_size},
          {"per_rank", parts},
          {"gpu", machine.device.is_host ? Json() : total(plan.on_device(), machine.device_bytes)},
          {"host", total(plan.on_host(machine), machine.host_bytes)},
          {"remedies", remedies}};
}

DryRun report(const Workload& workload, const Machine& machine) {
  const MemoryPlan plan = plan_memory(workload, machine);
  const bool fits = plan.fits(machine);
  const auto cures = fits ? std::vector<std::string>() : remedies(workload, machine);
  const Settings& settings = workload.settings;
  const int ranks = machine.place.size;
  return {.text = fmt::format(
              "{} with {} parameters, in {} on {} rank{} ({}); {} x {} a step\n{}",
              settings.model.name, fmt::group_digits(plan.parameters), precision_name(workload),
              ranks, ranks == 1 ? "" : "s", machine.device.description, settings.train.batch_size,
              settings.train.seq_len,
              fits ? describe(plan, machine) + "\nthe job fits" : refusal(plan, machine, cures)),
          .json = to_json(workload, machine, plan, cures).dump(2),
          .fits = fits};
}

}  // namespace

DryRun dry_run(FileSystem& fs, compute::Communicator& communicator, const SettingsRequest& request,
               const DryRunOptions& options) {
  Workload workload;
  together(communicator, [&] {
    check(options, request.given());
    workload.settings = request.resolve_without_data(fs, find_origin(fs, request));
  });
  const Machine machine = machine_for(communicator, request.given(), options);
  workload.precision =
      choose_precision(communicator, machine.device, workload.settings.train.precision);
  DryRun result;
  together(communicator, [&] { result = report(workload, machine); });
  return result;
}

}  // namespace troupe::training
