#include "compute/optim/adamw.h"

#include <algorithm>

namespace troupe::compute {

AdamW::AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
             const AdamWSettings& settings)
    : Optimizer("adamw", backend, layout, store, settings), slots_(layout.groups().size()) {
  for (const ParameterGroup& group : layout.groups()) {
    const std::size_t bytes = store.master_share(group).bytes();
    if (bytes == 0) continue;
    for (DeviceMemory& slot : slots_[group.index()]) slot = allocate_zeros(backend, bytes);
  }
}

float* AdamW::slot_share(const ParameterGroup& group, std::size_t slot) const {
  return reinterpret_cast<float*>(slots_[group.index()].at(slot).get());
}

std::vector<SlotSpec> AdamW::slots(const ParameterSpec& parameter) const {
  return {{kSlots[0], parameter.shape}, {kSlots[1], parameter.shape}};
}

std::vector<StatePiece> AdamW::state() const {
  std::vector<StatePiece> all;
  for (std::size_t slot = 0; slot < kSlots.size(); ++slot) {
    const auto pieces =
        owned_pieces(layout_, store_, backend_.collectives().rank(), kSlots.at(slot),
                     [&](const ParameterGroup& group) { return slot_share(group, slot); });
    all.insert(all.end(), pieces.begin(), pieces.end());
  }
  return all;
}

void AdamW::apply(UpdatePlan* plan) {
  for (const ParameterGroup& group : layout_.groups()) {
    const Range share = group.share(backend_.collectives().rank());
    const std::int64_t vectors =
        std::clamp(group.first_vector_offset(), share.begin, share.end) - share.begin;
    update_part(group, {0, vectors}, settings_.weight_decay, plan);
    update_part(group, {vectors, share.size()}, 0, plan);
  }
}

void AdamW::update_part(const ParameterGroup& group, Range part, float weight_decay,
                        UpdatePlan* plan) {
  if (part.empty()) return;
  const Matrix rounded = store_.rounded_share(group);
  AdamWArgs args{.weights = store_.master_share(group).as<float>() + part.begin,
                 .first_moments = slot_share(group, 0) + part.begin,
                 .second_moments = slot_share(group, 1) + part.begin,
                 .gradients = store_.gradient_share(group).as<float>() + part.begin,
                 .count = part.size(),
                 .rounded = rounded ? rounded.slice_cols(part.begin, part.size()) : Matrix{},
                 .settings = settings_,
                 .plan = plan};
  args.settings.weight_decay = weight_decay;
  backend_.adamw(args);
}

}  // namespace troupe::compute
