#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "compute/parallel/weight_store.h"
#include "compute/watch.h"

namespace troupe::compute {

/// AdamW (Loshchilov and Hutter, 2019) on this rank's share of every group.
class AdamW {
 public:
  static constexpr std::array<std::string_view, 2> kSlots = {"m", "v"};

  /// The moments start at zero.
  AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
        const AdamWSettings& settings);

  /// Laid out like the group's master share.
  [[nodiscard]] float* slot_share(const ParameterGroup& group, std::size_t slot) const;

  /// Completes `totals`, sums them over the ranks, and applies the update that they call for.
  /// Afterwards every rank has the new working weights. Both arguments are in device memory.
  void update(StepTotals* totals, UpdatePlan* plan);

  /// Shows the last update as two ops for each parameter, on this rank's rows: the sum of the
  /// gradient's squares, which it takes again into `scratch`, and then the update itself.
  void show_update(const Watcher& watcher, UpdatePlan* plan, double* scratch) const;

 private:
  void update_part(const ParameterGroup& group, Range part, float weight_decay, UpdatePlan* plan);

  Backend& backend_;
  const ParameterLayout& layout_;
  WeightStore& store_;
  AdamWSettings settings_;
  std::vector<std::array<DeviceMemory, kSlots.size()>> slots_;
};

}  // namespace troupe::compute
