#include "compute/tape.h"

#include <algorithm>

namespace troupe::compute {

void Tape::begin(const TapeMode& mode) {
  mode_ = mode;
  entries_.clear();
  used_.clear();
  scope_ = nullptr;
  next_site_ = 0;
  store_.begin_pass(mode.gradients);
}

const ParameterGroup* Tape::enter(const ParameterGroup& group) {
  const bool earliest_use = std::ranges::find(used_, &group) == used_.end();
  if (earliest_use) used_.push_back(&group);
  record([this, &group, earliest_use, outer = scope_] {
    store_.release(group);
    if (earliest_use) reduce(group);
    scope_ = outer;
  });
  return std::exchange(scope_, &group);
}

void Tape::leave(const ParameterGroup& group, const ParameterGroup* outer) {
  store_.release(group);
  record([this, &group] { scope_ = &group; });
  scope_ = outer;
}

void Tape::reduce(const ParameterGroup& group) {
  const bool is_due = store_.complete_gradient(group);
  if (!is_due) return;
  if (!is_watched()) return store_.reduce(group);

  for (const Parameter& parameter : group.parameters()) {
    report({"reduce_scatter", parameter.spec.name}, Pass::kBackward,
           {{"own_gradient", gradient(parameter).values, &parameter.spec}}, {}, Exchange::kSend);
  }
  store_.reduce(group);
  store_.end_gradients();
  for (const Parameter& parameter : group.parameters()) {
    const Matrix sum = store_.owned_part(parameter, store_.gradient_share(group).data);
    report({"reduce_scatter", parameter.spec.name}, Pass::kBackward, {},
           {{"gradient", sum, &parameter.spec}}, Exchange::kReceive);
  }
}

void Tape::record_reductions(std::size_t first) {
  for (std::size_t i = first; i < used_.size(); ++i) {
    record([this, group = used_[i]] { reduce(*group); });
  }
}

void Tape::pass_on(const Residual& to, const GradientSlot& d_sum, const GradientSlot& d_update) {
  add_gradient(to.sum.gradient, take_gradient(d_sum));
  Gradient update = std::exchange(*d_update, {});
  add_gradient(to.update.gradient, std::move(update.values), std::move(update.digest));
}

void Tape::unwind_to(std::size_t depth) {
  while (entries_.size() > depth) {
    const std::shared_ptr<Entry> entry = std::move(entries_.back());
    entries_.pop_back();
    entry->run();
  }
}

Dropout Tape::dropout(float rate) {
  return {mode_.dropout_seed != nullptr ? rate : 0, next_site_++, mode_.dropout_seed};
}

GradientSlot Tape::new_slot() { return mode_.gradients ? arena_.make_shared<Gradient>() : nullptr; }

void Tape::add_gradient(const GradientSlot& slot, Buffer gradient, Digest digest) {
  if (!slot || !gradient) return;
  const Buffer& first = slot->values;
  if (!first) {
    *slot = {std::move(gradient), std::move(digest)};
    return;
  }
  const bool in_place = first.is_sole_owner() && !is_watched();
  const Buffer sum = in_place ? first : arena_.allocate_like(gradient);
  backend_.add(first, gradient, sum);
  report({"add"}, Pass::kBackward, {{"first", first}, {"second", gradient}}, {{"sum", sum}});
  *slot = {sum};
}

void Tape::report(const OpName& name, Pass pass, std::initializer_list<Operand> inputs,
                  std::initializer_list<Operand> outputs, Exchange exchange) {
  backend_.collectives().progress();
  if (!watcher_) return;
  watcher_({.scope = scope_ != nullptr ? std::string_view(scope_->name()) : "",
            .layer = name.layer,
            .op = name.op,
            .pass = pass,
            .exchange = exchange,
            .micro_batch = mode_.micro_batch,
            .inputs = inputs,
            .outputs = outputs});
}

}  // namespace troupe::compute
