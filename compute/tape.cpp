#include "compute/tape.h"

#include <algorithm>

namespace troupe::compute {

void Tape::begin(const TapeMode& mode) {
  mode_ = mode;
  entries_.clear();
  used_.clear();
  scope_ = nullptr;
  next_site_ = 0;
}

const ParameterGroup* Tape::enter(const ParameterGroup& group) {
  const bool earliest_use = std::ranges::find(used_, &group) == used_.end();
  if (earliest_use) used_.push_back(&group);
  record([this, &group, earliest_use, outer = scope_] {
    store_.release(group);
    if (earliest_use) store_.reduce(group);
    scope_ = outer;
  });
  return std::exchange(scope_, &group);
}

void Tape::leave(const ParameterGroup& group, const ParameterGroup* outer) {
  store_.release(group);
  record([this, &group] { scope_ = &group; });
  scope_ = outer;
}

void Tape::pass_on(const Residual& to, const GradientSlot& d_sum, const GradientSlot& d_update) {
  add_gradient(to.sum.gradient, take_gradient(d_sum));
  add_gradient(to.update.gradient, take_gradient(d_update));
}

void Tape::unwind_to(std::size_t depth) {
  while (entries_.size() > depth) {
    const std::shared_ptr<Entry> entry = std::move(entries_.back());
    entries_.pop_back();
    entry->run();
    backend_.collectives().progress();
  }
}

Dropout Tape::dropout(float rate) {
  return {mode_.dropout_seed != nullptr ? rate : 0, next_site_++, mode_.dropout_seed};
}

Tensor Tape::result(Buffer values) {
  return {std::move(values), mode_.gradients ? arena_.make_shared<Buffer>() : nullptr};
}

void Tape::add_gradient(const GradientSlot& slot, Buffer gradient) {
  if (!slot || !gradient) return;
  if (!*slot) {
    *slot = std::move(gradient);
    return;
  }
  const Buffer sum = slot->is_sole_owner() ? *slot : arena_.allocate_like(gradient);
  backend_.add(*slot, gradient, sum);
  *slot = sum;
}

void Tape::report(std::string_view op, Pass pass, std::initializer_list<Matrix> inputs,
                  std::initializer_list<Matrix> outputs) {
  if (!watcher_) return;
  watcher_({scope_ != nullptr ? std::string_view(scope_->name()) : "", op, pass, inputs, outputs});
}

}  // namespace troupe::compute
