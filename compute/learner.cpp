#include "compute/learner.h"

#include <atomic>
#include <cmath>

#include "compute/device_batch.h"
#include "compute/initial_weights.h"
#include "compute/models/model.h"
#include "compute/optim/adamw.h"
#include "compute/tape.h"

namespace troupe::compute {
namespace {

/// The few numbers that stay on the device, where the host reads them back in one copy.
struct Scalars {
  StepTotals totals;
  UpdatePlan plan;
  StepTotals evaluation;
  /// This rank's part of `totals.loss`, which the all-reduce overwrites.
  double own_loss = 0;
  double scratch = 0;
};

enum Work : std::uint8_t { kAccumulate, kUpdate, kEvaluate };

std::unique_ptr<Model> build_model(const ModelConfig& config, ParameterLayout& layout, int ranks) {
  std::unique_ptr<Model> model = architectures().find(config.name).build(config, layout);
  layout.lay_out(ranks);
  return model;
}

template <class T>
void upload_value(Backend& backend, T* to, const T& value) {
  backend.upload(to, std::as_bytes(std::span(&value, 1)));
}

template <class T>
T download_value(Backend& backend, const T* from) {
  T value;
  backend.download(std::as_writable_bytes(std::span(&value, 1)), from);
  return value;
}

}  // namespace

struct Learner::Parts {
  Parts(Backend& device, const LearnerOptions& options)
      : backend(device),
        config(resolve(options.model)),
        key(key_from_seed(options.seed)),
        recompute(options.recompute),
        model(build_model(config, layout, backend.collectives().size())),
        arena(backend),
        store(backend, arena, layout, options.precision, options.sharding),
        optimizer(backend, layout, store, options.optimizer),
        tape(backend, arena, store),
        uploader(backend, arena, config.vocab, config.context),
        scalar_memory(allocate_zeros(backend, sizeof(Scalars))),
        scalars(reinterpret_cast<Scalars*>(scalar_memory.get())) {
    list_pieces(state, "", [&](const auto& group) { return store.master_share(group).data; });
    for (std::size_t slot = 0; slot < AdamW::kSlots.size(); ++slot) {
      list_pieces(state, AdamW::kSlots.at(slot),
                  [&](const auto& group) { return optimizer.slot_share(group, slot); });
    }
  }

  /// Appends the owned rows of each parameter, in buffers that start at `share_of(group)`.
  void list_pieces(std::vector<StatePiece>& pieces, std::string_view slot,
                   const std::function<void*(const ParameterGroup&)>& share_of) const {
    const int rank = backend.collectives().rank();
    for (const ParameterGroup& group : layout.groups()) {
      for (const Parameter& parameter : group.parameters()) {
        const Matrix owned = store.owned_part(parameter, share_of(group));
        if (!owned) continue;
        pieces.push_back({&parameter.spec, std::string(slot), group.owned_rows(parameter, rank),
                          owned.as<float>()});
      }
    }
  }

  /// Runs `work`, whose calls depend only on its kind, its flags and the sizes of the batch.
  template <class Function>
  void run(Work kind, const DeviceBatch& batch, const MicroBatchPlace& place,
           const Function& work) {
    if (tape.is_watched()) return work();
    const std::array<std::int64_t, 7> work_key = {id,
                                                  kind,
                                                  batch.tokens.count,
                                                  batch.segments.count,
                                                  batch.segments.longest,
                                                  place.first ? 1 : 0,
                                                  place.last ? 1 : 0};
    backend.run_repeatable(work_key, std::cref(work));
  }

  void forward(const DeviceBatch& batch, const TapeMode& mode, StepTotals* totals) {
    tape.begin(mode);
    const Buffer losses = model->losses(tape, batch);
    backend.sum({.values = losses.as<float>(), .count = losses.cols, .total = &totals->loss});
    backend.sum({.values = batch.loss_weights, .count = losses.cols, .total = &totals->weight});
    tape.report({"sum", "loss"}, Pass::kForward, {{"losses", as_column(losses)}},
                {{"total", Matrix::dense(&totals->loss, DType::kFloat64, 1, 1)}});
    if (mode.gradients && has_peers()) {
      backend.sum(
          {.values = losses.as<float>(), .count = losses.cols, .total = &scalars->own_loss});
    }
  }

  [[nodiscard]] bool has_peers() const { return backend.collectives().size() > 1; }

  static std::int64_t next_id() {
    static std::atomic<std::int64_t> count;
    return count++;
  }

  Backend& backend;
  /// Keeps the recorded work of learners that share a back end apart.
  std::int64_t id = next_id();
  ModelConfig config;
  RandomKey key;
  bool recompute;
  ParameterLayout layout;
  std::unique_ptr<Model> model;
  Arena arena;
  WeightStore store;
  AdamW optimizer;
  Tape tape;
  BatchUploader uploader;
  DeviceMemory scalar_memory;
  /// A device pointer.
  Scalars* scalars;
  std::vector<StatePiece> state;
  std::int64_t update_count = 0;
  std::int64_t micro_batch = 0;
};

Learner::Learner(Backend& backend, const LearnerOptions& options)
    : parts_(std::make_unique<Parts>(backend, options)) {}

Learner::~Learner() = default;

std::vector<const ParameterSpec*> Learner::parameters() const {
  std::vector<const ParameterSpec*> specs;
  for (const ParameterGroup& group : parts_->layout.groups()) {
    for (const Parameter& parameter : group.parameters()) specs.push_back(&parameter.spec);
  }
  return specs;
}

std::vector<std::string> Learner::slot_names() {
  return {AdamW::kSlots.begin(), AdamW::kSlots.end()};
}

std::span<const StatePiece> Learner::state() const { return parts_->state; }

std::int64_t Learner::update_count() const { return parts_->update_count; }

void Learner::initialize() {
  const RandomKey key = parts_->key.named("weights");
  for (const StatePiece& piece : state()) {
    if (piece.slot.empty()) {
      write_initial_weights(parts_->backend, *piece.parameter, piece.rows, key, piece.values);
    } else {
      parts_->backend.zero(piece.values, piece.bytes());
    }
  }
  adopt_state(0);
}

void Learner::adopt_state(std::int64_t update_count) {
  Parts& p = *parts_;
  p.update_count = update_count;
  upload_value(p.backend, &p.scalars->plan, UpdatePlan{.updates = update_count});
  for (const ParameterGroup& group : p.layout.groups()) {
    if (const Matrix rounded = p.store.rounded_share(group)) {
      p.backend.convert(p.store.master_share(group), rounded);
    }
    p.store.publish(group);
  }
  p.backend.collectives().wait();
  // Waiting for the device settles the state, so that it can be saved before any step.
  download_value(p.backend, &p.scalars->plan);
}

void Learner::accumulate(const Batch& batch, const MicroBatchPlace& place) {
  Parts& p = *parts_;
  const DeviceBatch sent = p.uploader.upload(batch, p.key.named("dropout").fork(place.step));
  p.micro_batch = place.first ? 0 : p.micro_batch + 1;
  p.run(kAccumulate, sent, place, [&] {
    if (place.first) p.backend.zero(&p.scalars->totals, sizeof(StepTotals));
    if (place.first && p.has_peers()) p.backend.zero(&p.scalars->own_loss, sizeof(double));
    p.store.begin_gradients(place.first, place.last);
    p.forward(sent,
              {.gradients = true,
               .dropout_seed = sent.dropout_seed,
               .recompute = p.recompute,
               .micro_batch = p.micro_batch},
              &p.scalars->totals);
    p.tape.backward();
    p.store.end_gradients();
  });
}

void Learner::update(double learning_rate, const Votes& votes) {
  Parts& p = *parts_;
  p.backend.upload(&p.scalars->totals.votes, std::as_bytes(std::span(votes)));
  upload_value(p.backend, &p.scalars->plan.learning_rate, static_cast<float>(learning_rate));
  p.run(kUpdate, {}, {}, [&] { p.optimizer.update(&p.scalars->totals, &p.scalars->plan); });
  if (p.tape.is_watched()) show_update(p.tape.watcher());
}

StepResult Learner::finish_step() {
  const Scalars scalars = download_value(parts_->backend, parts_->scalars);
  const StepTotals& totals = scalars.totals;
  const UpdatePlan& plan = scalars.plan;
  parts_->update_count = plan.updates;
  return {.loss = totals.weight > 0 ? totals.loss / totals.weight : 0,
          .weight = totals.weight,
          .gradient_norm = plan.gradient_norm,
          .applied = plan.skip == 0,
          .votes = std::to_array(totals.votes),
          .state_is_finite = plan.wrote_non_finite == 0};
}

LossSum Learner::evaluate(const Batch& batch) {
  Parts& p = *parts_;
  const DeviceBatch sent = p.uploader.upload(batch, {});
  p.run(kEvaluate, sent, {}, [&] {
    p.backend.zero(&p.scalars->evaluation, sizeof(StepTotals));
    p.forward(sent, {}, &p.scalars->evaluation);
  });
  const StepTotals totals = download_value(p.backend, &p.scalars->evaluation);
  return {totals.loss, totals.weight};
}

std::vector<StatePiece> Learner::gradients() const {
  std::vector<StatePiece> pieces;
  parts_->list_pieces(pieces, "",
                      [&](const auto& group) { return parts_->store.gradient_share(group).data; });
  return pieces;
}

void Learner::watch(Watcher watcher) { parts_->tape.set_watcher(std::move(watcher)); }

void Learner::show_update(const Watcher& watcher) {
  parts_->optimizer.show_update(watcher, &parts_->scalars->plan, &parts_->scalars->scratch);
}

std::string Learner::own_non_finite_part() const {
  if (!std::isfinite(download_value(parts_->backend, &parts_->scalars->own_loss))) return "loss";
  const ParameterGroup* group = parts_->store.last_non_finite_group();
  return group != nullptr ? "gradient of " + group->name() : "";
}

std::size_t Learner::arena_bytes() const { return parts_->arena.reserved_bytes(); }

}  // namespace troupe::compute
