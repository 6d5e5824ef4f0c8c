#include "training/memory/job_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "compute/cuda/module.h"
#include "compute/network.h"
#include "compute/parallel/cgroups.h"
#include "core/host_name.h"
#include "training/memory/report.h"
#include "training/together.h"

namespace troupe::training {
namespace {

std::int64_t least_of_ranks(compute::Communicator& communicator, std::int64_t own) {
  for (const std::string& told : communicator.all_gather(std::to_string(own))) {
    own = std::min<std::int64_t>(own, std::stoll(told));
  }
  return own;
}

/// Other programs' memory changes no choice, but a job that would run into it is told so now.
void check_gpu_is_free(const compute::Backend& backend, const MemoryPlan& plan) {
  const auto use = backend.memory_use();
  const std::int64_t needed = plan.weights + plan.gradients + plan.optimizer + plan.arena;
  if (!use || needed <= use->available) return;
  throw DeviceError(
      fmt::format("the job needs {} of {}, which has only {} free; end what else runs on it",
                  memory_text(needed), backend.info().description, memory_text(use->available)));
}

}  // namespace

Machine survey_machine(compute::Communicator& communicator, const compute::Backend& backend,
                       const Settings& settings) {
  Machine machine{.device = backend.info(),
                  .place = communicator.place(),
                  .host_bytes = compute::host_memory_bytes()};
  // Ranks may differ in threads, and the first one sets the pace.
  machine.device.ample_tokens =
      std::stoll(communicator.broadcast(std::to_string(machine.device.ample_tokens)));
  if (const auto* gpu = dynamic_cast<const compute::GpuBackend*>(&backend)) {
    machine.device_bytes = gpu->total_memory();
  }
  if (settings.run.share_gpu) {
    const std::string gpu = host_name() + "\n" + machine.device.description;
    const std::int64_t users = std::ranges::count(communicator.all_gather(gpu), gpu);
    if (machine.device_bytes) *machine.device_bytes /= users;
  }
  return machine;
}

MemoryPlan plan_job(compute::Communicator& communicator, const compute::Backend& backend,
                    const Workload& workload) {
  const Machine machine = survey_machine(communicator, backend, workload.settings);
  MemoryPlan plan;
  together(communicator, [&] { plan = plan_memory(workload, machine); });

  Workload agreed = workload;
  agreed.settings.train.micro_batch_size = least_of_ranks(communicator, plan.micro_batch_size);
  together(communicator, [&] {
    if (plan.micro_batch_size != agreed.settings.train.micro_batch_size) {
      plan = plan_memory(agreed, machine);
    }
    // A prompt or an evaluation's examples may be far shorter than the model's context.
    MemoryPlan certain = plan;
    if (!workload.trains) certain.activations = 0;
    if (!certain.fits(machine))
      throw InputError(refusal(plan, machine, remedies(workload, machine)));
    check_gpu_is_free(backend, plan);
  });
  return plan;
}

void reserve_planned(compute::Learner& learner, const MemoryPlan& plan) {
  learner.network().arena.reserve(plan.arena);
}

}  // namespace troupe::training
