// What a job will hold in memory, known before it allocates anything.
#pragma once

#include <cstdint>
#include <optional>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"
#include "training/settings.h"

namespace troupe::training {

/// What a rank runs on. Sizes are capacities, never what happens to be free, so that the same job
/// gets the same plan at every launch.
struct Machine {
  compute::DeviceInfo device;
  compute::RankPlace place;
  /// This rank's part of its GPU. Absent on a CPU.
  std::optional<std::int64_t> device_bytes;
  /// For all ranks of the host together. Absent if unknown.
  std::optional<std::int64_t> host_bytes;
};

struct Workload {
  Settings settings;
  /// What `train.precision` comes to on the device.
  DType precision = DType::kFloat32;
  /// Off, it only evaluates or generates.
  bool trains = true;
};

/// One rank's bytes at their peak.
struct MemoryPlan {
  std::int64_t parameters = 0;
  /// In sequences of `train.seq_len`: the largest that the rank will run.
  std::int64_t micro_batch_size = 0;

  // On the device.
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;
  std::int64_t activations = 0;
  /// Gathered weights, whole gradients on their way to a reduction, and the links' buffers.
  std::int64_t communication = 0;
  /// What kernels and their libraries work in.
  std::int64_t scratch = 0;

  // On the host.
  std::int64_t copy_buffer = 0;
  std::int64_t program = 0;

  /// The part of `activations` and `communication` that comes from the arena.
  std::int64_t arena = 0;

  [[nodiscard]] std::int64_t on_device() const {
    return weights + gradients + optimizer + activations + communication + scratch;
  }
  /// For all ranks of the host, with the device's part if that is a CPU.
  [[nodiscard]] std::int64_t on_host(const Machine& machine) const;
  [[nodiscard]] bool fits(const Machine& machine) const;
};

/// Chooses what the settings leave open, the micro-batch size and the copy buffer, so that the plan
/// fits if any does. Needs neither the device nor the memory. Throws InputError for a bad model.
MemoryPlan plan_memory(const Workload& workload, const Machine& machine);

}  // namespace troupe::training
