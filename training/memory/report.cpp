#include "training/memory/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <optional>

namespace troupe::training {
namespace {

/// A job with some changes, and how a user would ask for them.
struct Variant {
  Workload workload;
  Machine machine;
  std::string words;

  /// With the smallest micro-batch, if the job leaves that open.
  [[nodiscard]] MemoryPlan least() const {
    Workload smallest = workload;
    std::int64_t& sequences = smallest.settings.train.micro_batch_size;
    sequences = std::max<std::int64_t>(sequences, 1);
    return plan_memory(smallest, machine);
  }
};

/// Makes one change and returns its words, or nothing where it does not apply.
using Change = std::function<std::string(Variant&)>;

std::optional<Variant> changed(Variant variant, const Change& change) {
  const std::string words = change(variant);
  if (words.empty()) return std::nullopt;
  variant.words += (variant.words.empty() ? "" : " ") + words;
  return variant;
}

template <class T>
std::string set_if(bool applies, T& setting, const T& value, const char* words) {
  return applies && std::exchange(setting, value) != value ? words : "";
}

std::string free_micro_batch(Variant& job) {
  return set_if(true, job.workload.settings.train.micro_batch_size, {}, "train.micro_batch_size=0");
}

std::string free_copy_buffer(Variant& job) {
  return set_if(job.workload.trains, job.workload.settings.checkpoint.buffer_mb, {},
                "checkpoint.buffer_mb=0");
}

std::string shard_fully(Variant& job) {
  return set_if(job.machine.place.size > 1, job.workload.settings.parallel.shard,
                compute::Sharding::kFull, "parallel.shard=full");
}

std::string recompute(Variant& job) {
  return set_if(job.workload.trains, job.workload.settings.train.recompute, true,
                "train.recompute=true");
}

std::string use_bf16(Variant& job) {
  return set_if(job.machine.device.supports_bf16, job.workload.precision, DType::kBfloat16,
                "train.precision=bf16");
}

std::string use_adafactor(Variant& job) {
  return set_if(job.workload.trains, job.workload.settings.optimizer.name,
                compute::OptimizerKind::kAdafactor, "optimizer.name=adafactor");
}

Change shorten_to(std::int64_t length) {
  return [length](Variant& job) {
    job.workload.settings.train.seq_len = length;
    return fmt::format("train.seq_len={}", length);
  };
}

/// On more hosts of the same kind.
Change spread_over(int ranks) {
  return [ranks](Variant& job) {
    job.machine.place.size = ranks;
    const std::string sharding = shard_fully(job);
    return fmt::format("{}{}on {} ranks, {} to a host", sharding, sharding.empty() ? "" : " ",
                       ranks, job.machine.place.local_size);
  };
}

/// An estimate, which supposes that each doubling of the ranks halves the state and nothing else.
std::optional<int> enough_ranks(const Variant& job) {
  constexpr int kMostRanks = 16384;
  Variant doubled = job;
  spread_over(2 * job.machine.place.size)(doubled);
  MemoryPlan plan = doubled.least();
  plan.copy_buffer = 0;
  for (int ranks = 2 * job.machine.place.size; ranks <= kMostRanks; ranks *= 2) {
    if (plan.fits(job.machine)) return ranks;
    for (std::int64_t* bytes : {&plan.weights, &plan.gradients, &plan.optimizer}) *bytes /= 2;
  }
  return std::nullopt;
}

std::string total_line(std::string_view what, std::int64_t bytes,
                       const std::optional<std::int64_t>& capacity) {
  return fmt::format("\n{}: {}{}", what, memory_text(bytes),
                     capacity ? " of " + memory_text(*capacity) : "");
}

}  // namespace

std::array<std::pair<std::string_view, std::int64_t>, 8> parts_of(const MemoryPlan& plan) {
  return {{{"weights", plan.weights},
           {"gradients", plan.gradients},
           {"optimizer", plan.optimizer},
           {"activations", plan.activations},
           {"communication", plan.communication},
           {"scratch", plan.scratch},
           {"copy_buffer", plan.copy_buffer},
           {"program", plan.program}}};
}

std::string memory_text(std::int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1U << 20U);
  return mebibytes >= 1024 ? fmt::format("{:.2f} GiB", mebibytes / 1024)
                           : fmt::format("{:.1f} MiB", mebibytes);
}

std::string summarize(const MemoryPlan& plan) {
  return fmt::format("each rank plans for {}, and {} to copy checkpoints, with a micro-batch of {}",
                     memory_text(plan.on_device()), memory_text(plan.copy_buffer),
                     plan.micro_batch_size);
}

std::string describe(const MemoryPlan& plan, const Machine& machine) {
  std::string text = fmt::format("each rank, with a micro-batch of {}:", plan.micro_batch_size);
  for (const auto& [name, bytes] : parts_of(plan)) {
    text += fmt::format("\n  {:<14}{:>12}", name, memory_text(bytes));
  }
  if (!machine.device.is_host)
    text += total_line("each GPU", plan.on_device(), machine.device_bytes);
  const int ranks = machine.place.local_size;
  return text + total_line(fmt::format("each host of {} rank{}", ranks, ranks == 1 ? "" : "s"),
                           plan.on_host(machine), machine.host_bytes);
}

std::vector<std::string> remedies(const Workload& workload, const Machine& machine) {
  std::vector<std::string> found;
  const auto note_if_it_fits = [&](const Variant& job, const Change& change) {
    const std::optional<Variant> variant = changed(job, change);
    if (!variant || !variant->least().fits(variant->machine)) return false;
    found.push_back(variant->words);
    return true;
  };

  const Variant given{workload, machine};
  const std::array<Change, 4> harmless = {free_micro_batch, free_copy_buffer, shard_fully,
                                          recompute};
  for (const Change& change : harmless) note_if_it_fits(given, change);
  if (!found.empty()) return found;

  Variant lean = given;
  for (const Change& change : harmless) {
    if (note_if_it_fits(lean, change)) return found;
    lean = changed(lean, change).value_or(lean);
  }
  if (const auto ranks = enough_ranks(lean)) {
    if (!note_if_it_fits(lean, spread_over(*ranks))) note_if_it_fits(lean, spread_over(2 * *ranks));
  }
  note_if_it_fits(lean, use_bf16);
  note_if_it_fits(lean, use_adafactor);
  constexpr std::int64_t kShortest = 64;
  for (auto length = workload.settings.train.seq_len / 2; length >= kShortest; length /= 2) {
    if (note_if_it_fits(lean, shorten_to(length))) break;
  }
  return found;
}

std::string refusal(const MemoryPlan& plan, const Machine& machine,
                    const std::vector<std::string>& remedies) {
  const std::string advice = remedies.empty()
                                 ? "it takes a smaller model, more memory, or fewer ranks to a host"
                                 : fmt::format("it would fit with{}:\n  {}",
                                               remedies.size() > 1 ? " any one of these" : "",
                                               fmt::join(remedies, "\n  "));
  return fmt::format("the job does not fit in memory\n{}\n{}", describe(plan, machine), advice);
}

}  // namespace troupe::training
