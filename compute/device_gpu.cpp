#include "compute/device_gpu.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "compute/device_check.h"
#include "compute/parallel/host_collectives.h"
#include "compute/parallel/together.h"
#include "core/error.h"
#include "core/host_name.h"

namespace troupe::compute {
namespace {

/// Whether any two ranks picked one GPU. Throws if they did without leave.
bool find_sharing(Communicator& communicator, const std::string& identity, int gpu, int visible,
                  bool allowed) {
  const std::string mine = host_name() + identity;
  const std::vector<std::string> picks = communicator.all_gather(mine);
  const auto users = std::ranges::count(picks, mine);
  together(communicator, [&] {
    if (users == 1 || allowed) return;
    throw InputError(fmt::format(
        "{} ranks would share GPU {}, as the host has {} ranks and {} visible GPU{}. Start one "
        "rank per GPU, or set run.share_gpu=true, which is slower",
        users, gpu, communicator.place().local_size, visible, visible == 1 ? "" : "s"));
  });
  return std::ranges::any_of(
      picks, [&](const std::string& pick) { return std::ranges::count(picks, pick) > 1; });
}

void refuse_if_wrong(Backend& gpu, bool eight_bit) {
  for (const ProbeResult& result : compare_with_cpu(gpu, kQuickCheck, {}, eight_bit)) {
    if (result.passed()) continue;
    throw DeviceError(fmt::format("{} on {} disagrees with the CPU and is refused: {}",
                                  gpu.info().description, host_name(), result.describe()));
  }
}

}  // namespace

std::unique_ptr<Backend> open_gpu(const CudaModule& module, Communicator& communicator,
                                  const DeviceOptions& options) {
  const RankPlace place = communicator.place();
  DeviceOptions own = options;
  if (place.rank != 0) own.notify = [](const std::string&) {};

  // A scheduler may show each rank one GPU, or all of them.
  std::vector<std::string> gpus;
  together(communicator, [&] { gpus = module.list_gpus(); });
  const auto visible = static_cast<int>(gpus.size());
  const int gpu = place.local_rank % visible;
  const bool shared = find_sharing(communicator, gpus[gpu], gpu, visible, options.share_gpu);

  std::unique_ptr<GpuBackend> backend;
  together(communicator, [&] {
    backend = module.open(gpu, own);
    if (options.check_gpu) refuse_if_wrong(*backend, options.eight_bit);
  });
  if (place.size == 1) return backend;

  together(communicator, [&] {
    if (module.has_nccl && !shared) {
      backend->connect_by_nccl(communicator);
      return;
    }
    own.notify(fmt::format("{}, so ranks exchange through host memory, which is slow",
                           shared ? "ranks share a GPU" : "this build has no NCCL"));
    backend->connect_through_host(make_host_collectives(communicator));
  });
  together(communicator, [&] { verify_collectives(*backend); });
  return backend;
}

}  // namespace troupe::compute
