#include "compute/optim/adamw.h"

#include <utility>

namespace troupe::compute {

AdamW::AdamW(Backend& backend, const ParameterLayout& layout, WeightStore& store,
             const AdamWSettings& settings, bool takes_hidden)
    : Optimizer(backend, layout, store, settings) {
  for (const ParameterGroup& group : layout.groups()) {
    std::vector<const Parameter*> matrices;
    std::vector<const Parameter*> vectors;
    for (const Parameter& parameter : group.parameters()) {
      if (parameter.spec.is_hidden && !takes_hidden) {
        add_run(group, std::exchange(matrices, {}));
      } else if (!group.owned_rows(parameter, backend.collectives().rank()).empty()) {
        (parameter.spec.is_matrix() ? matrices : vectors).push_back(&parameter);
      }
    }
    add_run(group, matrices);
    add_run(group, vectors);
  }
}

void AdamW::add_run(const ParameterGroup& group, const std::vector<const Parameter*>& parameters) {
  if (parameters.empty()) return;
  const int rank = backend_.collectives().rank();
  const auto in_share = [&](const Parameter* parameter) {
    const Range rows = group.owned_rows(*parameter, rank);
    const std::int64_t start = parameter->offset - group.share(rank).begin;
    const std::int64_t row_size = parameter->spec.row_size();
    return Range{start + rows.begin * row_size, start + rows.end * row_size};
  };
  const Range run{in_share(parameters.front()).begin, in_share(parameters.back()).end};

  std::array<float*, kSlots.size()> moments{};
  for (std::size_t slot = 0; slot < kSlots.size(); ++slot) {
    moments_.push_back(allocate_zeros(backend_, run.size() * sizeof(float)));
    moments.at(slot) = reinterpret_cast<float*>(moments_.back().get());
    for (const Parameter* parameter : parameters) {
      state_.push_back({&parameter->spec, kSlots.at(slot), group.owned_rows(*parameter, rank),
                        moments.at(slot) + (in_share(parameter).begin - run.begin),
                        parameter->spec.row_size()});
    }
  }
  const Matrix rounded = store_.rounded_share(group);
  runs_.push_back({.weights = store_.master_share(group).as<float>() + run.begin,
                   .first_moments = moments[0],
                   .second_moments = moments[1],
                   .gradients = store_.gradient_share(group).as<float>() + run.begin,
                   .count = run.size(),
                   .rounded = rounded ? rounded.slice_cols(run.begin, run.size()) : Matrix{},
                   .settings = settings_});
  if (!parameters.front()->spec.is_matrix()) runs_.back().settings.weight_decay = 0;
}

std::vector<SlotSpec> AdamW::slots(const ParameterSpec& parameter) const {
  return {{kSlots[0], parameter.shape}, {kSlots[1], parameter.shape}};
}

std::string_view AdamW::op_name(const ParameterSpec& /*parameter*/) const { return "adamw"; }

void AdamW::apply(UpdatePlan* plan) {
  for (AdamWArgs run : runs_) {
    run.plan = plan;
    backend_.adamw(run);
  }
}

}  // namespace troupe::compute
