// An emulated GPU: doubles of the CUDA runtime, cuBLASLt, cuDNN's attention and NCCL, and a
// launcher that runs the kernels' own source on the CPU. The doubles refuse calls that break the
// libraries' documented rules. They say nothing about speed, or about what the real libraries do
// beyond that.
//
// This header is what tests see of it. Use it only while no other thread uses the device.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

namespace troupe::emulation {

/// Two extremes of what hardware may do. Nothing runs until the host waits for it, and a warp runs
/// on alone until a barrier stops it.
enum class Order : std::uint8_t {
  /// Blocks, warps and lanes in rising order. A stream that another waits for runs early.
  kForward,
  /// In falling order. A stream that another waits for runs at the last moment.
  kReversed,
};

/// A GPU's streams by the order of their creation: the one that waits, and the one that it waits
/// for.
using StreamPair = std::pair<int, int>;

struct Controls {
  /// Starts as kReversed when TROUPE_EMULATION_REVERSED is set.
  Order order = Order::kForward;
  int gpus = 4;
  /// Starts as 10 when TROUPE_EMULATION_BLACKWELL is set.
  int major_capability = 9;
  /// As cudaDriverGetVersion gives it.
  std::optional<int> driver_version;
  bool cudnn_refuses_backward = false;

  // Planted faults.
  /// As "file:line".
  std::string dropped_barrier;
  std::optional<StreamPair> dropped_wait;
  /// This GPU reads a transposed first operand as if its rows and columns were swapped.
  std::optional<int> gpu_with_swapped_operands;
  bool nccl_drops_a_rank = false;
};

struct Observations {
  std::set<std::string> barriers;
  std::set<StreamPair> waits;
  /// By GPU.
  std::map<int, int> streams_created;
  int graph_launches = 0;
  int kernel_launches = 0;
  int heuristic_queries = 0;
  /// By cuBLASLt's scale mode.
  std::map<int, int> fp8_products;
  int sdpa_runs = 0;
  int nccl_aborts = 0;
  /// Queries and synchronizations.
  int host_waits = 0;
  /// Why the last call was refused.
  std::string violation;
};

Controls& controls();
Observations& observations();

/// Streams, events, graphs, handles and allocations that have not been given back.
int live_objects();

/// Restores the controls and observations, and revives a device that a fault has killed.
void reset();

}  // namespace troupe::emulation
