#include "compute/optim/optimizer.h"

#include <algorithm>

#include "compute/optim/adafactor.h"
#include "compute/optim/adamw.h"

namespace troupe::compute {

void Optimizer::update(StepTotals* totals, UpdatePlan* plan) {
  Collectives& collectives = backend_.collectives();
  for (const ParameterGroup& group : layout_.groups()) {
    const Matrix share = store_.gradient_share(group);
    if (share.cols > 0)
      backend_.sum({share.as<float>(), share.cols, true, &totals->gradient_squares});
  }
  collectives.all_reduce(&totals->loss, sizeof(StepTotals) / sizeof(totals->loss));
  collectives.wait();
  backend_.plan_update(totals, settings_, plan);
  apply(plan);
}

void Optimizer::show_update(const Watcher& watcher, UpdatePlan* plan, double* scratch) const {
  const Operand rate("learning_rate", Matrix::dense(&plan->learning_rate, DType::kFloat32, 1, 1));
  const Operand squares("squares", Matrix::dense(scratch, DType::kFloat64, 1, 1));
  const std::vector<StatePiece> pieces = state();
  for (const ParameterGroup& group : layout_.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const ParameterSpec& spec = parameter.spec;
      const auto owned = [&](std::string_view role, const Matrix& share) {
        return Operand(role, store_.owned_part(parameter, share.data), &spec);
      };
      const auto show = [&](std::string_view op, std::string_view layer,
                            std::initializer_list<Operand> inputs,
                            const std::vector<Operand>& outputs) {
        watcher({group.name(), layer, op, Pass::kOptimizer, Exchange::kNone, 0, inputs, outputs});
      };
      const Operand gradient = owned("gradient", store_.gradient_share(group));
      backend_.zero(scratch, sizeof *scratch);
      if (gradient) backend_.sum({gradient.as<float>(), gradient.size(), true, scratch});
      show("gradient_norm", spec.name + "/norm", {gradient}, {squares});

      const std::vector<SlotSpec> kept = slots(spec);
      std::vector<Operand> outputs = {owned("weights", store_.master_share(group))};
      for (const SlotSpec& slot : kept) {
        const auto piece = std::ranges::find_if(pieces, [&](const StatePiece& candidate) {
          return candidate.parameter == &spec && candidate.slot == slot.name;
        });
        outputs.emplace_back(slot.name, piece != pieces.end() ? piece->matrix() : Matrix{}, &spec);
      }
      show(name_, spec.name, {gradient, rate}, outputs);
    }
  }
}

std::unique_ptr<Optimizer> make_optimizer(const LearnerOptions& options, Backend& backend,
                                          const ParameterLayout& layout, WeightStore& store) {
  if (options.optimizer_kind == OptimizerKind::kAdafactor) {
    return std::make_unique<Adafactor>(backend, layout, store, options.optimizer);
  }
  return std::make_unique<AdamW>(backend, layout, store, options.optimizer);
}

std::vector<StatePiece> owned_pieces(const ParameterLayout& layout, const WeightStore& store,
                                     int rank, std::string_view slot,
                                     const std::function<void*(const ParameterGroup&)>& share_of) {
  std::vector<StatePiece> pieces;
  for (const ParameterGroup& group : layout.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const Matrix owned = store.owned_part(parameter, share_of(group));
      if (!owned) continue;
      pieces.push_back({&parameter.spec, std::string(slot), group.owned_rows(parameter, rank),
                        owned.as<float>(), parameter.spec.row_size()});
    }
  }
  return pieces;
}

}  // namespace troupe::compute
