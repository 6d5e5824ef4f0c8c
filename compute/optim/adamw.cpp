#include "compute/optim/adamw.h"

#include <algorithm>

namespace troupe::compute {

AdamW::AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
             const AdamWSettings& settings)
    : backend_(backend),
      layout_(layout),
      store_(store),
      settings_(settings),
      slots_(layout.groups().size()) {
  for (const ParameterGroup& group : layout.groups()) {
    const std::size_t bytes = store.master_share(group).bytes();
    if (bytes == 0) continue;
    for (DeviceMemory& slot : slots_[group.index()]) slot = allocate_zeros(backend, bytes);
  }
}

float* AdamW::slot_share(const ParameterGroup& group, std::size_t slot) const {
  return reinterpret_cast<float*>(slots_[group.index()].at(slot).get());
}

void AdamW::update(StepTotals* totals, UpdatePlan* plan) {
  Collectives& collectives = backend_.collectives();
  for (const ParameterGroup& group : layout_.groups()) {
    const Matrix share = store_.gradient_share(group);
    if (share.cols > 0)
      backend_.sum({share.as<float>(), share.cols, true, &totals->gradient_squares});
  }
  collectives.all_reduce(&totals->loss, sizeof(StepTotals) / sizeof(totals->loss));
  collectives.wait();
  backend_.plan_update(totals, settings_, plan);

  for (const ParameterGroup& group : layout_.groups()) {
    const Range share = group.share(collectives.rank());
    const std::int64_t vectors =
        std::clamp(group.first_vector_offset(), share.begin, share.end) - share.begin;
    update_part(group, {0, vectors}, settings_.weight_decay, plan);
    update_part(group, {vectors, share.size()}, 0, plan);
    store_.publish(group);
    collectives.progress();
  }
  collectives.wait();
}

void AdamW::show_update(const Watcher& watcher, UpdatePlan* plan, double* scratch) const {
  const Operand rate("learning_rate", Matrix::dense(&plan->learning_rate, DType::kFloat32, 1, 1));
  const Operand squares("squares", Matrix::dense(scratch, DType::kFloat64, 1, 1));
  for (const ParameterGroup& group : layout_.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const auto owned = [&](std::string_view role, void* share) {
        return Operand(role, store_.owned_part(parameter, share), &parameter.spec);
      };
      const auto show = [&](std::string_view op, std::string_view layer,
                            std::initializer_list<Operand> inputs,
                            std::initializer_list<Operand> outputs) {
        watcher({group.name(), layer, op, Pass::kOptimizer, Exchange::kNone, 0, inputs, outputs});
      };
      const Operand gradient = owned("gradient", store_.gradient_share(group).data);
      backend_.zero(scratch, sizeof *scratch);
      if (gradient) backend_.sum({gradient.as<float>(), gradient.size(), true, scratch});
      show("gradient_norm", parameter.spec.name + "/norm", {gradient}, {squares});
      show("adamw", parameter.spec.name, {gradient, rate},
           {owned("weights", store_.master_share(group).data),
            owned(kSlots[0], slot_share(group, 0)), owned(kSlots[1], slot_share(group, 1))});
    }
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
