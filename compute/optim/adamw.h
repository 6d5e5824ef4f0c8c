#pragma once

#include <array>
#include <vector>

#include "compute/optim/optimizer.h"

namespace troupe::compute {

/// AdamW (Loshchilov and Hutter, 2019).
class AdamW final : public Optimizer {
 public:
  AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
        const AdamWSettings& settings);

  [[nodiscard]] std::vector<SlotSpec> slots(const ParameterSpec& parameter) const override;
  [[nodiscard]] std::vector<StatePiece> state() const override;

 private:
  static constexpr std::array<const char*, 2> kSlots = {"m", "v"};

  void apply(UpdatePlan* plan) override;
  /// Laid out like the group's master share.
  [[nodiscard]] float* slot_share(const ParameterGroup& group, std::size_t slot) const;
  void update_part(const ParameterGroup& group, Range part, float weight_decay, UpdatePlan* plan);

  std::vector<std::array<DeviceMemory, kSlots.size()>> slots_;
};

}  // namespace troupe::compute
