#include "compute/optim/adafactor.h"

namespace troupe::compute {
namespace {

constexpr const char* kRowSlot = "v_row";
constexpr const char* kColumnSlot = "v_column";
constexpr const char* kVectorSlot = "v";

/// One for the rows, and one for each column of a matrix.
std::int64_t totals_per_part(const ParameterSpec& spec) {
  return 1 + (spec.is_matrix() ? spec.row_size() : 0);
}

}  // namespace

Adafactor::Adafactor(Backend& backend, const ParameterLayout& layout, WeightStore& store,
                     const AdamWSettings& settings)
    : Optimizer(backend, layout, store, settings) {
  for (const ParameterGroup& group : layout.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const std::int64_t parts = std::ssize(logical_parts(parameter.spec));
      moment_total_count_ += parts * totals_per_part(parameter.spec);
      part_count_ += parts;
    }
  }
  moment_totals_ = allocate<double>(moment_total_count_);
  update_squares_ = allocate<double>(part_count_);
  Totals next{moment_totals_, update_squares_};
  for (const ParameterGroup& group : layout.groups()) {
    for (const Parameter& parameter : group.parameters()) add_blocks(parameter, next);
  }
}

template <class T>
T* Adafactor::allocate(std::int64_t count) {
  memory_.push_back(allocate_zeros(backend_, count * sizeof(T)));
  return reinterpret_cast<T*>(memory_.back().get());
}

void Adafactor::add_blocks(const Parameter& parameter, Totals& next) {
  const ParameterSpec& spec = parameter.spec;
  const ParameterGroup& group = layout_.groups()[parameter.group];
  const int rank = backend_.collectives().rank();
  const Range owned = group.owned_rows(parameter, rank);
  const std::vector<Range> parts = logical_parts(spec);
  const Totals first = next;
  next.moments += std::ssize(parts) * totals_per_part(spec);
  next.update_squares += std::ssize(parts);
  if (owned.empty()) return;

  const std::int64_t cols = spec.row_size();
  auto* column_factors = allocate<float>(2 * (std::ssize(parts) * cols + owned.size()));
  float* column_moments = column_factors + std::ssize(parts) * cols;
  float* row_moments = column_moments + std::ssize(parts) * cols;
  float* row_squares = row_moments + owned.size();
  state_.push_back({&spec, spec.is_matrix() ? kRowSlot : kVectorSlot, owned, row_moments});

  Range owned_columns;
  for (std::int64_t p = 0; p < std::ssize(parts); ++p) {
    const Range rows = overlap(parts[p], owned);
    if (rows.empty()) continue;
    const bool has_columns = spec.is_matrix() && rows.begin == parts[p].begin;
    if (has_columns) owned_columns = {owned_columns.empty() ? p : owned_columns.begin, p + 1};
    double* totals = first.moments + p * totals_per_part(spec);
    blocks_.push_back({.gradients = rows_in(store_.gradient_share(group), parameter, rows),
                       .weights = rows_in(store_.master_share(group), parameter, rows),
                       .rounded = rows_in(store_.rounded_share(group), parameter, rows),
                       .all_rows = parts[p].size(),
                       .factored = spec.is_matrix(),
                       .row_moments = row_moments + (rows.begin - owned.begin),
                       .column_moments = has_columns ? column_moments + p * cols : nullptr,
                       .column_totals = spec.is_matrix() ? totals + 1 : totals,
                       .row_total = totals,
                       .update_squares = first.update_squares + p,
                       .column_factors = column_factors + p * cols,
                       .row_squares = row_squares + (rows.begin - owned.begin),
                       .weight_decay = spec.is_matrix() ? settings_.weight_decay : 0});
  }
  if (owned_columns.empty()) return;
  state_.push_back(
      {&spec, kColumnSlot, owned_columns, column_moments + owned_columns.begin * cols, cols});
}

std::vector<SlotSpec> Adafactor::slots(const ParameterSpec& parameter) const {
  if (!parameter.is_matrix()) return {{kVectorSlot, parameter.shape}};
  return {{kRowSlot, {parameter.rows()}},
          {kColumnSlot, {std::ssize(logical_parts(parameter)), parameter.row_size()}}};
}

std::string_view Adafactor::op_name(const ParameterSpec& /*parameter*/) const {
  return "adafactor";
}

void Adafactor::apply(UpdatePlan* plan) {
  const auto run = [&](AdafactorStage stage, double* totals, std::int64_t count) {
    backend_.zero(totals, count * sizeof(double));
    for (const AdafactorArgs& block : blocks_) run_stage(backend_, block, stage, plan);
    backend_.collectives().all_reduce(totals, count);
    backend_.collectives().wait();
  };
  run(AdafactorStage::kMoments, moment_totals_, moment_total_count_);
  run(AdafactorStage::kMeasure, update_squares_, part_count_);
  for (const AdafactorArgs& block : blocks_) {
    run_stage(backend_, block, AdafactorStage::kApply, plan);
  }
}

void run_stage(Backend& backend, AdafactorArgs args, AdafactorStage stage, UpdatePlan* plan) {
  args.stage = stage;
  args.plan = plan;
  backend.adafactor(args);
  const std::int64_t rows = args.gradients.rows;
  if (stage == AdafactorStage::kMoments) {
    backend.sum({.values = args.row_moments, .count = rows, .total = args.row_total});
  } else if (stage == AdafactorStage::kMeasure) {
    backend.sum({.values = args.row_squares, .count = rows, .total = args.update_squares});
  }
}

}  // namespace troupe::compute
