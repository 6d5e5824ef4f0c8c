#include "compute/optim/muon.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace troupe::compute {
namespace {

constexpr const char* kSlot = "momentum";
// 256 bytes of the narrowest working type.
constexpr std::int64_t kAlignment = 128;

/// The rows of a direction that need a place on `rank` while they travel.
Range staged_rows(const MuonJob& job, int rank) {
  if (job.is_local()) return {};
  if (rank == job.worker) return job.rows;
  const auto owner = std::ranges::find(job.owners, rank, &MuonJob::Owner::rank);
  return owner != job.owners.end() ? owner->rows : Range{};
}

std::int64_t staged_size(const MuonJob& job, int rank) {
  return round_up(staged_rows(job, rank).size() * job.cols(), kAlignment);
}

/// Every rank takes room for the fullest, so that one rank's memory plan holds for all.
std::int64_t most_staged(std::span<const MuonJob> jobs, int ranks) {
  std::vector<std::int64_t> sizes(ranks);
  for (const MuonJob& job : jobs) {
    sizes[job.worker] += staged_size(job, job.worker);
    for (const MuonJob::Owner& owner : job.owners) {
      if (owner.rank != job.worker) sizes[owner.rank] += staged_size(job, owner.rank);
    }
  }
  return std::ranges::max(sizes);
}

template <class Stage>
void run_stage(Backend& backend, Stage stage, UpdatePlan* plan) {
  stage.plan = plan;
  backend.muon({stage});
}

}  // namespace

Muon::Muon(Backend& backend, const ParameterLayout& layout, WeightStore& store,
           const LearnerOptions& options)
    : AdamW(backend, layout, store, options.optimizer, /*takes_hidden=*/false),
      muon_(options.muon),
      precision_(options.precision) {
  const int rank = backend.collectives().rank();
  const int ranks = backend.collectives().size();
  const std::vector<MuonJob> jobs = plan_muon_jobs(layout, ranks, precision_, muon_.iterations);
  allocate_momentum();
  allocate_scratch(jobs, muon_.iterations);

  Matrix room = Matrix::dense(nullptr, precision_, 1, most_staged(jobs, ranks));
  has_transfers_ = room.cols > 0;
  if (has_transfers_) room.data = memory_.emplace_back(allocate_zeros(backend, room.bytes())).get();
  for (const MuonJob& job : jobs) {
    if (job.is_local() && job.worker == rank) {
      add_task(local_, job, {.block = block_of(job, job.rows, {})});
    } else if (const Range rows = staged_rows(job, rank); !rows.empty()) {
      add_travelling(job, Matrix::dense(room.data, precision_, rows.size(), job.cols()));
      room = room.slice_cols(staged_size(job, rank), 0);
    }
  }
  to_owners_ = to_workers_;
  for (Transfer& transfer : to_owners_) transfer.sends = !transfer.sends;
}

void Muon::allocate_momentum() {
  for (const ParameterGroup& group : layout_.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      const Range rows = group.owned_rows(parameter, backend_.collectives().rank());
      if (!parameter.spec.is_hidden || rows.empty()) continue;
      StatePiece piece{&parameter.spec, kSlot, rows, nullptr, parameter.spec.row_size()};
      memory_.push_back(allocate_zeros(backend_, piece.bytes()));
      piece.values = reinterpret_cast<float*>(memory_.back().get());
      state_.push_back(piece);
    }
  }
}

void Muon::allocate_scratch(std::span<const MuonJob> jobs, int iterations) {
  NewtonSchulz::Bounds large;
  NewtonSchulz::Bounds small;
  int strands = 0;
  // Over all ranks' jobs, again for the memory plan.
  for (const MuonJob& job : jobs) {
    (is_small(job) ? small : large).cover(job.rows.size(), job.cols());
    if (is_small(job) && strands < backend_.info().strands) ++strands;
  }
  for (int i = 0; i <= strands; ++i) {
    scratch_.emplace_back(backend_, precision_, i == 0 ? large : small, iterations);
  }
}

// One thread keeps such a matrix near its own cache, and waits for no other between the products.
bool Muon::is_small(const MuonJob& job) const {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 20U;
  return backend_.info().strands > 1 && job.rows.size() * job.cols() <= kMostElements;
}

Muon::Block Muon::block_of(const MuonJob& job, Range rows, const Matrix& direction) const {
  const Parameter& parameter = *job.parameter;
  const ParameterGroup& group = layout_.groups()[parameter.group];
  const StatePiece& momentum = *std::ranges::find(state_, &parameter.spec, &StatePiece::parameter);
  const auto long_side = static_cast<float>(std::max(job.rows.size(), job.cols()));
  return {{.gradients = rows_in(store_.gradient_share(group), parameter, rows),
           .momentum = momentum.matrix().slice_rows(rows.begin - momentum.rows.begin, rows.size()),
           .direction = direction,
           .decay = muon_.momentum},
          {.direction = direction,
           .weights = rows_in(store_.master_share(group), parameter, rows),
           .rounded = rows_in(store_.rounded_share(group), parameter, rows),
           // An orthogonal matrix's root mean square is 1 / sqrt(long_side).
           .scale = muon_.scale * std::sqrt(long_side),
           .weight_decay = settings_.weight_decay}};
}

void Muon::add_travelling(const MuonJob& job, const Matrix& staged) {
  const int rank = backend_.collectives().rank();
  const std::int64_t first = staged_rows(job, rank).begin;
  if (job.worker == rank) add_task(gathered_, job, {.gathered = staged});
  for (const auto& [owner, rows] : job.owners) {
    if (owner != rank && job.worker != rank) continue;
    const Matrix part = staged.slice_rows(rows.begin - first, rows.size());
    if (owner == rank) travelling_.push_back(block_of(job, rows, part));
    if (owner == job.worker) continue;
    to_workers_.push_back({.memory = {part.as<std::byte>(), part.bytes()},
                           .peer = owner == rank ? job.worker : owner,
                           .sends = owner == rank});
  }
}

void Muon::add_task(Tasks& tasks, const MuonJob& job, const Task& task) const {
  (is_small(job) ? tasks.small : tasks.large).push_back(task);
}

std::vector<SlotSpec> Muon::slots(const ParameterSpec& parameter) const {
  if (!parameter.is_hidden) return AdamW::slots(parameter);
  return {{kSlot, parameter.shape}};
}

std::string_view Muon::op_name(const ParameterSpec& parameter) const {
  return parameter.is_hidden ? "muon" : AdamW::op_name(parameter);
}

// The work that needs no other rank fills the time that the two journeys take.
void Muon::apply(UpdatePlan* plan) {
  Collectives& collectives = backend_.collectives();
  for (const Block& block : travelling_) run_stage(backend_, block.direction, plan);
  if (has_transfers_) collectives.exchange(to_workers_);
  AdamW::apply(plan);
  collectives.wait();
  run(gathered_, plan);
  if (has_transfers_) collectives.exchange(to_owners_);
  run(local_, plan);
  collectives.wait();
  for (const Block& block : travelling_) run_stage(backend_, block.move, plan);
}

void Muon::run(const Tasks& tasks, UpdatePlan* plan) {
  for (const Task& task : tasks.large) {
    run(backend_, scratch_.front(), task, plan);
    backend_.collectives().progress();
  }
  if (tasks.small.empty()) return;
  // All strands give the same bits, so it does not matter which takes a task.
  std::atomic<std::size_t> next = 0;
  backend_.in_strands([&](Backend& strand, int number) {
    if (number + 1 >= std::ssize(scratch_)) return;
    for (std::size_t i = next++; i < tasks.small.size(); i = next++) {
      run(strand, scratch_[number + 1], tasks.small[i], plan);
    }
  });
}

void Muon::run(Backend& backend, const NewtonSchulz& scratch, Task task, UpdatePlan* plan) {
  if (task.gathered) {
    const Matrix result = scratch.run(backend, task.gathered);
    if (result.data != task.gathered.data) backend.convert(result, task.gathered);
    return;
  }
  auto& [direction, move] = task.block;
  direction.direction = scratch.input(move.weights.rows, move.weights.cols);
  run_stage(backend, direction, plan);
  move.direction = scratch.run(backend, direction.direction);
  run_stage(backend, move, plan);
}

}  // namespace troupe::compute
