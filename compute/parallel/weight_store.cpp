#include "compute/parallel/weight_store.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::compute {
namespace {

// The collectives' marks.
constexpr std::size_t kReductionMark = 0;
std::size_t gather_mark(std::size_t group) { return 1 + group; }

Matrix part(const Matrix& row, const Range& range) {
  return Matrix::dense(row.slice_cols(range.begin, range.size()).data, row.dtype, 1, range.size());
}

Matrix view_of(const Parameter& parameter, const Matrix& group) {
  const ParameterSpec& spec = parameter.spec;
  void* data = group.slice_cols(parameter.offset, 0).data;
  return spec.is_matrix() ? Matrix::dense(data, group.dtype, spec.padded_rows(), spec.row_size())
                          : Matrix::dense(data, group.dtype, 1, spec.rows());
}

}  // namespace

WeightStore::WeightStore(Backend& backend, Arena& arena, const ParameterLayout& layout,
                         DType precision, Sharding sharding, bool trains)
    : backend_(backend),
      arena_(arena),
      layout_(layout),
      precision_(precision),
      fully_sharded_(sharding == Sharding::kFull) {
  if (trains && backend.collectives().size() > 1) {
    own_squares_ = allocate_zeros(backend, layout.groups().size() * sizeof(double));
  }
  const DType master = trains ? DType::kFloat32 : precision;
  for (const ParameterGroup& group : layout.groups()) {
    Held& held = held_.emplace_back();
    held.share = group.share(backend.collectives().rank());
    held.written.resize(group.parameters().size());
    if (fully_sharded_) {
      held.master = keep(master, held.share.size());
      if (trains) held.gradient_share = keep(DType::kFloat32, held.share.size());
      continue;
    }
    held.weights = keep(precision, group.size());
    held.master =
        precision == master ? part(held.weights, held.share) : keep(master, held.share.size());
    if (!trains) continue;
    held.gradients = keep(DType::kFloat32, group.size());
    held.gradient_share = part(held.gradients, held.share);
  }
}

WeightStore::~WeightStore() { backend_.collectives().abandon(); }

void WeightStore::expect(GatherOrder forward, GatherOrder training) {
  forward_order_ = std::move(forward);
  training_order_ = std::move(training);
  std::int64_t elements = 0;
  for (const ParameterGroup& group : layout_.groups()) elements += group.size();
  smallest_block_ = elements / std::ssize(held_) / 64;
}

Buffer WeightStore::keep(DType dtype, std::int64_t size) {
  Matrix row = Matrix::dense(nullptr, dtype, 1, size);
  if (size > 0) row.data = memory_.emplace_back(allocate_zeros(backend_, row.bytes())).get();
  return {row, nullptr};
}

void WeightStore::begin_gradients(bool first_of_step, bool last_of_step) {
  first_of_step_ = first_of_step;
  last_of_step_ = last_of_step;
  for (Held& held : held_) held.written.assign(held.written.size(), !first_of_step);
  if (!own_squares_ || !first_of_step) return;
  backend_.zero(own_squares_.get(), held_.size() * sizeof(double));
  collectives_check_ = backend_.collectives().begin_checks();
  if (fully_sharded_) return;
  // Even weights that are fresh: a replayed step could not tell.
  for (const ParameterGroup& group : layout_.groups()) {
    publish(group);
    backend_.collectives().mark(gather_mark(group.index()));
    held_[group.index()].arriving = true;
  }
}

void WeightStore::begin_pass(bool with_gradients) {
  if (!with_gradients) refresh();
  drop_gathers();
  gathered_.clear();
  expected_ = with_gradients ? training_order_ : forward_order_;
}

Matrix WeightStore::weights(const Parameter& parameter) {
  Held& held = held_[parameter.group];
  if (!held.weights) acquire(parameter.group);
  if (std::exchange(held.arriving, false)) {
    backend_.collectives().wait_for(gather_mark(parameter.group));
  }
  return view_of(parameter, held.weights);
}

void WeightStore::acquire(std::size_t group) {
  gathered_.push_back(group);
  if (ahead_.empty() || ahead_.front().group != group) {
    drop_gathers();
    const auto place = std::ranges::find(expected_, group);
    expected_ = {place == expected_.end() ? place : std::next(place), expected_.end()};
    start_gather(group);
  }
  held_[group].weights = std::move(ahead_.front().weights);
  ahead_.erase(ahead_.begin());
  // Before the next gather, which may be of the same group and so take over its mark.
  backend_.collectives().wait_for(gather_mark(group));
  gather_ahead();
}

void WeightStore::start_gather(std::size_t group) {
  const Held& held = held_[group];
  const ParameterGroup& layout = layout_.groups()[group];
  const Buffer weights = arena_.allocate(precision_, 1, layout.size());
  if (held.master) backend_.convert(held.master, part(weights, held.share));
  backend_.collectives().all_gather(weights, layout.cuts());
  backend_.collectives().mark(gather_mark(group));
  ahead_.push_back({group, weights});
}

void WeightStore::gather_ahead() {
  // A small group, such as a final norm, is over too soon to hide the next gather.
  const auto is_a_block = [this](const Gather& gather) {
    return gather.weights.cols >= smallest_block_;
  };
  for (; !expected_.empty() && std::ranges::none_of(ahead_, is_a_block);
       expected_ = expected_.subspan(1)) {
    start_gather(expected_.front());
  }
}

void WeightStore::drop_gathers() {
  if (ahead_.empty()) return;
  backend_.collectives().wait();
  ahead_.clear();
}

void WeightStore::release(const ParameterGroup& group) {
  if (fully_sharded_) held_[group.index()].weights = {};
}

GradientSum WeightStore::gradient(const Parameter& parameter) {
  Held& held = held_[parameter.group];
  if (!held.gradients) {
    held.gradients = arena_.allocate(DType::kFloat32, 1, layout_.groups()[parameter.group].size());
    backend_.zero(held.gradients.data, held.gradients.bytes());
    held.written.assign(held.written.size(), true);
  }
  const bool accumulate = held.written[parameter.index];
  held.written[parameter.index] = true;
  return {view_of(parameter, held.gradients), accumulate};
}

bool WeightStore::complete_gradient(const ParameterGroup& group) {
  for (const Parameter& parameter : group.parameters()) {
    const GradientSum unused = gradient(parameter);
    if (!unused.accumulate) backend_.zero(unused.values.data, unused.values.bytes());
  }
  return fully_sharded_ || last_of_step_;
}

void WeightStore::reduce(const ParameterGroup& group) {
  auto* gradients = held_[group.index()].gradients.as<float>();
  Collectives& collectives = backend_.collectives();
  double* note = own_squares_ && takes_notes_
                     ? reinterpret_cast<double*>(own_squares_.get()) + group.index()
                     : nullptr;
  if (note != nullptr && !collectives_check_) {
    backend_.sum({.values = gradients, .count = group.size(), .squares = true, .total = note});
  }
  collect_reduced();
  collectives.checked_reduce_scatter(gradients, group.cuts(), note);
  if (!fully_sharded_) return;
  collectives.mark(kReductionMark);
  reducing_ = group.index();
}

void WeightStore::collect_reduced() {
  if (!reducing_) return;
  Held& held = held_[*reducing_];
  reducing_.reset();
  backend_.collectives().wait_for(kReductionMark);
  if (held.gradient_share) {
    const Matrix reduced = part(held.gradients, held.share);
    if (first_of_step_) {
      backend_.convert(reduced, held.gradient_share);
    } else {
      backend_.add(held.gradient_share, reduced, held.gradient_share);
    }
  }
  held.gradients = {};
}

void WeightStore::end_gradients() {
  collect_reduced();
  backend_.collectives().wait();
  for (Held& held : held_) held.arriving = false;
}

const ParameterGroup* WeightStore::last_non_finite_group() const {
  if (!own_squares_) return nullptr;
  std::vector<double> squares(held_.size());
  backend_.download(std::as_writable_bytes(std::span(squares)), own_squares_.get());
  while (!squares.empty() && std::isfinite(squares.back())) squares.pop_back();
  return squares.empty() ? nullptr : &layout_.groups()[squares.size() - 1];
}

Matrix WeightStore::master_share(const ParameterGroup& group) const {
  return held_[group.index()].master;
}

Matrix WeightStore::gradient_share(const ParameterGroup& group) const {
  return held_[group.index()].gradient_share;
}

Matrix WeightStore::rounded_share(const ParameterGroup& group) const {
  const Held& held = held_[group.index()];
  if (fully_sharded_ || precision_ == held.master.dtype || held.share.empty()) return {};
  return part(held.weights, held.share);
}

Matrix WeightStore::owned_part(const Parameter& parameter, void* share) const {
  return rows_within(parameter,
                     Matrix::dense(share, DType::kFloat32, 1, held_[parameter.group].share.size()));
}

Matrix WeightStore::owned_master(const Parameter& parameter) const {
  return rows_within(parameter, held_[parameter.group].master);
}

Matrix WeightStore::rows_within(const Parameter& parameter, const Matrix& share) const {
  const Range rows =
      layout_.groups()[parameter.group].owned_rows(parameter, backend_.collectives().rank());
  if (rows.empty()) return {};
  const std::int64_t row_size = parameter.spec.row_size();
  const std::int64_t first =
      parameter.offset + rows.begin * row_size - held_[parameter.group].share.begin;
  void* data = share.slice_cols(first, 0).data;
  return parameter.spec.is_matrix() ? Matrix::dense(data, share.dtype, rows.size(), row_size)
                                    : Matrix::dense(data, share.dtype, 1, rows.size());
}

std::int64_t WeightStore::gradient_bytes() const {
  std::size_t bytes = 0;
  for (const Held& held : held_) {
    bytes += fully_sharded_ ? held.gradient_share.bytes() : held.gradients.bytes();
  }
  return static_cast<std::int64_t>(bytes);
}

void WeightStore::publish(const ParameterGroup& group) {
  if (!fully_sharded_)
    backend_.collectives().all_gather(held_[group.index()].weights, group.cuts());
}

void WeightStore::refresh() {
  if (!std::exchange(stale_, false)) return;
  for (const ParameterGroup& group : layout_.groups()) publish(group);
  backend_.collectives().wait();
}

}  // namespace troupe::compute
