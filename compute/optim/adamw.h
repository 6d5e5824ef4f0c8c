#pragma once

#include <array>
#include <vector>

#include "compute/optim/optimizer.h"

namespace troupe::compute {

/// AdamW (Loshchilov and Hutter, 2019).
class AdamW : public Optimizer {
 public:
  /// Without `takes_hidden`, it leaves the hidden matrices alone and keeps nothing for them.
  AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
        const AdamWSettings& settings, bool takes_hidden = true);

  [[nodiscard]] std::vector<SlotSpec> slots(const ParameterSpec& parameter) const override;

 protected:
  [[nodiscard]] std::string_view op_name(const ParameterSpec& parameter) const override;
  void apply(UpdatePlan* plan) override;

 private:
  static constexpr std::array<const char*, 2> kSlots = {"m", "v"};

  /// Of this rank's rows of `parameters`, which are neighbours in their group.
  void add_run(const ParameterGroup& group, const std::vector<const Parameter*>& parameters);

  std::vector<DeviceMemory> moments_;
  std::vector<AdamWArgs> runs_;
};

}  // namespace troupe::compute
