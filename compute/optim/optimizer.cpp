#include "compute/optim/optimizer.h"

#include <algorithm>

#include "compute/optim/adafactor.h"
#include "compute/optim/adamw.h"
#include "compute/optim/muon.h"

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
        const auto piece = std::ranges::find_if(state_, [&](const StatePiece& candidate) {
          return candidate.parameter == &spec && candidate.slot == slot.name;
        });
        outputs.emplace_back(slot.name, piece != state_.end() ? piece->matrix() : Matrix{}, &spec);
      }
      show(op_name(spec), spec.name, {gradient, rate}, outputs);
    }
  }
}

Matrix Optimizer::rows_in(const Matrix& share, const Parameter& parameter, Range rows) const {
  if (!share) return {};
  const std::int64_t cols = parameter.spec.row_size();
  const Range own = layout_.groups()[parameter.group].share(backend_.collectives().rank());
  void* first = share.slice_cols(parameter.offset + rows.begin * cols - own.begin, 0).data;
  return Matrix::dense(first, share.dtype, rows.size(), cols);
}

std::vector<Range> logical_parts(const ParameterSpec& spec) {
  if (spec.parts.empty()) return {{0, spec.rows()}};
  std::vector<Range> parts(spec.parts.size());
  std::ranges::transform(spec.parts, parts.begin(), &LogicalMatrix::rows);
  return parts;
}

std::unique_ptr<Optimizer> make_optimizer(const LearnerOptions& options, Backend& backend,
                                          const ParameterLayout& layout, WeightStore& store) {
  if (options.optimizer_kind == OptimizerKind::kAdafactor) {
    return std::make_unique<Adafactor>(backend, layout, store, options.optimizer);
  }
  if (options.optimizer_kind == OptimizerKind::kMuon) {
    return std::make_unique<Muon>(backend, layout, store, options);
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
