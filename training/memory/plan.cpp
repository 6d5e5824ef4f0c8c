#include "training/memory/plan.h"

#include <algorithm>
#include <vector>

#include "checkpoint/copy_buffer.h"
#include "compute/network.h"
#include "compute/parallel/counting_backend.h"
#include "compute/parallel/host_collectives.h"
#include "training/batch_split.h"

namespace troupe::training {
namespace {

constexpr std::int64_t kMiB = std::int64_t{1} << 20U;
constexpr auto kCopyChunk = static_cast<std::int64_t>(checkpoint::CopyBuffer::kChunkBytes);

// Allowances for what no back end reports.
constexpr std::int64_t kProgramOnCpu = 48 * kMiB;
constexpr std::int64_t kProgramBesideGpu = 1024 * kMiB;
constexpr std::int64_t kGpuContextAndLibraries = 768 * kMiB;
constexpr std::int64_t kNcclBuffers = 512 * kMiB;

/// An automatic micro-batch leaves this much of the memory, as those are only allowances.
constexpr double kUsableShare = 0.95;

template <class Sequences>
void fill_sequences(Sequences& sequences, std::int64_t count, std::int64_t length) {
  sequences.tokens.resize(count * length);
  sequences.positions.resize(count * length);
  for (std::int64_t end = 1; end <= count; ++end) {
    sequences.segment_offsets.push_back(static_cast<std::int32_t>(end * length));
  }
}

Batch batch_of(const Settings& settings, std::int64_t count, std::int64_t length) {
  Batch batch;
  fill_sequences(batch, count, length);
  batch.targets.resize(batch.tokens.size());
  batch.loss_weights.assign(batch.tokens.size(), 1);
  if (compute::has_encoder(settings.model.name)) fill_sequences(batch.source, count, length);
  return batch;
}

/// The fullest micro-batches that the data can make: of the longest examples, and of the most.
std::vector<Batch> worst_batches(const Settings& settings, std::int64_t sequences) {
  // A batch that is cut by tokens runs over by at most one example.
  const std::int64_t count = sequences + (settings.train.batch_tokens > 0 ? 1 : 0);
  const std::int64_t length = settings.train.seq_len;
  return {batch_of(settings, count, length), batch_of(settings, count * length, 1)};
}

/// Runs the real learner on a back end that only counts.
class Rehearsal {
 public:
  Rehearsal(const Workload& workload, const Machine& machine)
      : workload_(workload),
        machine_(machine),
        options_(learner_options(workload.settings, workload.precision)) {
    options_.trains = workload.trains;
    const auto backend = open();
    compute::Learner learner(*backend, options_);
    fixed_.gradients = learner.network().store.gradient_bytes();
    fixed_.weights = network_bytes() - fixed_.gradients;
    fixed_.optimizer = backend->allocated_bytes() - fixed_.weights - fixed_.gradients;
    for (const auto* parameter : learner.parameters()) {
      fixed_.parameters += element_count(parameter->shape);
    }
    for (const compute::StatePiece& piece : learner.state()) {
      state_bytes_ += static_cast<std::int64_t>(piece.bytes());
    }
    // With next to no activations, the arena holds only whole groups.
    if (options_.sharding == compute::Sharding::kFull) group_bytes_ = run(learner, {Batch{}});
  }

  /// With the smallest copy buffer that the settings allow.
  [[nodiscard]] MemoryPlan plan(std::int64_t sequences) const {
    const auto backend = open();
    compute::Learner learner(*backend, options_);
    // The batch itself is real, so an enormous one is judged by a part of it.
    constexpr std::int64_t kMostTokens = std::int64_t{1} << 20U;
    const std::int64_t parts = ceil_div(sequences * workload_.settings.train.seq_len, kMostTokens);
    const std::int64_t tried = ceil_div(sequences, parts);
    const std::int64_t arena = run(learner, worst_batches(workload_.settings, tried));

    MemoryPlan plan = fixed_;
    plan.micro_batch_size = sequences;
    plan.communication = std::min(arena, group_bytes_);
    plan.activations = (arena - plan.communication) * ceil_div(sequences, tried);
    if (workload_.trains) plan.arena = plan.communication + plan.activations;
    plan.scratch = backend->scratch_bytes();
    if (machine_.device.is_host) {
      plan.communication += compute::host_collective_bytes(machine_.place);
      plan.program = kProgramOnCpu;
    } else {
      const bool has_nccl = machine_.place.size > 1 && !workload_.settings.run.share_gpu;
      plan.communication += has_nccl ? kNcclBuffers : 0;
      plan.scratch += kGpuContextAndLibraries;
      plan.program = kProgramBesideGpu;
    }
    if (workload_.trains) {
      plan.copy_buffer =
          useful_copy_buffer(std::max(workload_.settings.checkpoint.buffer_mb * kMiB, kCopyChunk));
    }
    return plan;
  }

  [[nodiscard]] std::int64_t useful_copy_buffer(std::int64_t bytes) const {
    return round_up(std::min(bytes, state_bytes_ + kCopyChunk), kCopyChunk);
  }

 private:
  [[nodiscard]] std::unique_ptr<compute::CountingBackend> open() const {
    return make_counting_backend(machine_.device, machine_.place.rank, machine_.place.size);
  }

  [[nodiscard]] std::int64_t network_bytes() const {
    const auto backend = open();
    const compute::Network network(*backend, options_);
    return backend->allocated_bytes();
  }

  /// Returns the size of an arena of one piece that each of `batches` fits.
  std::int64_t run(compute::Learner& learner, const std::vector<Batch>& batches) const {
    compute::Arena& arena = learner.network().arena;
    arena.reserve(std::size_t{1} << 60U);
    for (const Batch& batch : batches) {
      learner.evaluate(batch);
      if (workload_.trains) learner.accumulate(batch, {});
    }
    if (workload_.trains) learner.update(0);
    return static_cast<std::int64_t>(arena.high_water());
  }

  const Workload& workload_;
  const Machine& machine_;
  compute::LearnerOptions options_;
  MemoryPlan fixed_;
  std::int64_t state_bytes_ = 0;
  std::int64_t group_bytes_ = 0;
};

Machine with_margin(Machine machine) {
  for (std::optional<std::int64_t>* bytes : {&machine.device_bytes, &machine.host_bytes}) {
    if (*bytes) **bytes = static_cast<std::int64_t>(static_cast<double>(**bytes) * kUsableShare);
  }
  return machine;
}

MemoryPlan choose_micro_batch(const Rehearsal& rehearsal, const Workload& workload,
                              const Machine& machine) {
  const TrainSettings& train = workload.settings.train;
  const bool is_given = train.micro_batch_size > 0;
  // A rank's sequences are spread evenly over its micro-batches. Tokens are not cut so evenly.
  const std::int64_t per_rank =
      ceil_div(std::max<std::int64_t>(train.batch_size, 1), machine.place.size);
  const auto largest_run = [&](std::int64_t bound) {
    return train.batch_tokens > 0 ? std::min(bound, per_rank)
                                  : ceil_div(per_rank, ceil_div(per_rank, bound));
  };
  const std::int64_t ample = default_micro_batch_size(
      machine.device.ample_tokens, compute::resolve(model_config(workload.settings)),
      workload.precision, train.seq_len);
  const MemoryPlan wanted = rehearsal.plan(largest_run(is_given ? train.micro_batch_size : ample));
  const Machine usable = with_margin(machine);
  if (is_given || wanted.fits(usable)) return wanted;

  std::int64_t fitting = 1;
  for (std::int64_t too_many = wanted.micro_batch_size; too_many - fitting > 1;) {
    const std::int64_t middle = (fitting + too_many) / 2;
    (rehearsal.plan(largest_run(middle)).fits(usable) ? fitting : too_many) = middle;
  }
  return rehearsal.plan(largest_run(fitting));
}

/// On a CPU the copy competes with the model for memory, and a step gives the disk more time.
/// Full sharding says that this memory is scarce.
std::int64_t default_copy_buffer(const MemoryPlan& plan, const Machine& machine,
                                 compute::Sharding sharding) {
  const std::int64_t on_cpu = sharding == compute::Sharding::kFull ? 64 : 256;
  const std::int64_t ample = (machine.device.is_host ? on_cpu : 4096) * kMiB;
  if (!machine.host_bytes) return ample;
  const std::int64_t spare =
      (*machine.host_bytes - plan.on_host(machine)) / machine.place.local_size;
  return std::clamp(spare / 2 / kCopyChunk * kCopyChunk, kCopyChunk, ample);
}

}  // namespace

std::int64_t MemoryPlan::on_host(const Machine& machine) const {
  return machine.place.local_size *
         (copy_buffer + program + (machine.device.is_host ? on_device() : 0));
}

bool MemoryPlan::fits(const Machine& machine) const {
  return (!machine.device_bytes || on_device() <= *machine.device_bytes) &&
         (!machine.host_bytes || on_host(machine) <= *machine.host_bytes);
}

MemoryPlan plan_memory(const Workload& workload, const Machine& machine) {
  const Rehearsal rehearsal(workload, machine);
  MemoryPlan plan = choose_micro_batch(rehearsal, workload, machine);
  if (workload.trains && workload.settings.checkpoint.buffer_mb == 0) {
    plan.copy_buffer = rehearsal.useful_copy_buffer(
        default_copy_buffer(plan, machine, workload.settings.parallel.shard));
  }
  return plan;
}

}  // namespace troupe::training
