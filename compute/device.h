// Choosing and opening this rank's device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };

/// Takes a line that the user should see, such as why a slower path is in use.
using Notify = std::function<void(const std::string&)>;

void notify_on_stderr(const std::string& line);

struct DeviceOptions {
  DeviceChoice choice = DeviceChoice::kAuto;
  /// CPU threads; 0 takes this rank's part of the cores that it may run on.
  int threads = 0;
  /// Lets several ranks of a host use one GPU.
  bool share_gpu = false;
  /// How long a GPU collective may take before the job is ended.
  double timeout_s = 600;
  /// Compares each GPU with the CPU back end before it is used.
  bool check_gpu = true;
  /// The run will use 8-bit products, so that comparison covers them.
  bool eight_bit = false;
  /// Called on rank 0 only, on the back end's thread, for as long as the back end lives.
  Notify notify = notify_on_stderr;
};

/// All ranks call it together, each on the thread that will use the back end.
/// Either all succeed with the same kind of device, or all throw the same error.
///
/// kAuto means CUDA as soon as any rank has been given a GPU, even one that then proves unusable.
/// The environment variable TROUPE_CUDA_MODULE names a CUDA module to use instead of the program's
/// own, and that module is then asked whether there are GPUs.
std::unique_ptr<Backend> open_device(Communicator& communicator, const DeviceOptions& options);

}  // namespace troupe::compute
