// Choosing and opening this rank's device.
#pragma once

#include <cstdint>
#include <memory>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };

struct DeviceOptions {
  DeviceChoice choice = DeviceChoice::kAuto;
  /// CPU threads; 0 takes this rank's part of the cores that it may run on.
  int threads = 0;
  /// Lets several ranks of a host use one GPU.
  bool share_gpu = false;
  /// How long a GPU collective may take before the job is ended.
  double timeout_s = 600;
};

/// All ranks call it together, each on the thread that will use the back end.
/// Either all succeed with the same kind of device, or all throw the same error.
std::unique_ptr<Backend> open_device(Communicator& communicator, const DeviceOptions& options);

}  // namespace troupe::compute
