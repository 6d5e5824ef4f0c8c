#include "compute/learner.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iterator>

#include "compute/initial_weights.h"
#include "compute/network.h"
#include "compute/ops/ops.h"
#include "compute/optim/optimizer.h"
#include "core/error.h"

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

/// Adds the accuracies, given how many classes beat each target.
void count_right(const Batch& batch, std::span<const std::int32_t> ranks, LossSum& sums) {
  for (std::int64_t segment = 0; segment < batch.segment_count(); ++segment) {
    bool has_target = false;
    bool all_right = true;
    for (auto t = batch.segment_offsets[segment]; t < batch.segment_offsets[segment + 1]; ++t) {
      const float weight = batch.loss_weights[t];
      if (weight == 0) continue;
      has_target = true;
      all_right = all_right && ranks[t] == 0;
      if (ranks[t] == 0) sums.right += weight;
      if (ranks[t] < 5) sums.right_in_five += weight;
    }
    if (has_target) ++sums.sequences;
    if (has_target && all_right) ++sums.right_sequences;
  }
}

/// Throws InputError if the device lacks the kind that training asks for.
bool uses_eight_bit(const LearnerOptions& options, const DeviceInfo& device) {
  if (!options.trains || options.eight_bit == EightBit::kNone) return false;
  if (options.eight_bit == device.eight_bit) return true;
  const bool wants_int8 = options.eight_bit == EightBit::kInt8;
  const char* other = wants_int8 ? "fp8, " : "int8, ";
  throw InputError(fmt::format(
      "train.precision={}, and cannot run on {}; use {}bf16 or auto",
      wants_int8 ? "int8 needs a CPU with AVX-512 VNNI" : "fp8 needs a Hopper GPU or later",
      device.description, device.eight_bit == EightBit::kNone ? "" : other));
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

struct Learner::Parts : Network {
  Parts(Backend& device, const LearnerOptions& options)
      : Network(device, options),
        key(key_from_seed(options.seed)),
        recompute(options.recompute),
        eight_bit(uses_eight_bit(options, device.info())),
        optimizer(options.trains ? make_optimizer(options, backend, layout, store) : nullptr),
        scalar_memory(allocate_zeros(backend, sizeof(Scalars))),
        scalars(reinterpret_cast<Scalars*>(scalar_memory.get())) {
    if (!optimizer) return;
    state = pieces_in(&WeightStore::master_share);
    std::ranges::copy(optimizer->state(), std::back_inserter(state));
  }

  [[nodiscard]] std::vector<StatePiece> pieces_in(
      Matrix (WeightStore::*share)(const ParameterGroup&) const) const {
    return owned_pieces(layout, store, backend.collectives().rank(), "",
                        [&](const ParameterGroup& group) { return (store.*share)(group).data; });
  }

  void require_training() const {
    if (!optimizer) throw Error("this model was opened for evaluation and generation only");
  }

  /// Runs `work`, whose calls depend only on its kind, its flags, and the batch's sizes and place.
  template <class Function>
  void run(Work kind, const DeviceBatch& batch, const MicroBatchPlace& place,
           const Function& work) {
    if (tape.is_watched()) return work();
    const std::array<std::int64_t, 11> work_key = {
        id,
        reinterpret_cast<std::intptr_t>(batch.memory.data),
        kind,
        batch.tokens.count,
        batch.segments.count,
        batch.segments.longest,
        batch.scored.rows.count,
        batch.source.tokens.count,
        batch.source.segments.longest,
        place.first ? 1 : 0,
        place.last ? 1 : 0};
    backend.run_repeatable(work_key, std::cref(work));
  }

  void forward(const DeviceBatch& batch, const TapeMode& mode, StepTotals* totals,
               std::int32_t* ranks = nullptr) {
    tape.begin(mode);
    if (mode.gradients) tape.set_dropout_seed(batch.source.dropout_seed);
    const Encoded encoded = model->encode(tape, batch.source);
    if (mode.gradients) tape.set_dropout_seed(batch.dropout_seed);
    const Tensor x = model->decode(tape, batch, encoded);
    const OutputLayer output = model->output();
    const float smoothing = mode.gradients ? static_cast<float>(config.label_smoothing) : 0;
    const Buffer losses = tape.use(*output.group, [&] {
      return classifier_loss(tape, x, *output.table, batch, {smoothing, ranks});
    });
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

  /// Keeps the recorded work of learners that share a back end apart.
  std::int64_t id = next_id();
  RandomKey key;
  bool recompute;
  bool eight_bit;
  /// Null unless the learner trains.
  std::unique_ptr<Optimizer> optimizer;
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

Network& Learner::network() const { return *parts_; }

std::vector<const ParameterSpec*> Learner::parameters() const {
  std::vector<const ParameterSpec*> specs;
  for (const ParameterGroup& group : parts_->layout.groups()) {
    for (const Parameter& parameter : group.parameters()) specs.push_back(&parameter.spec);
  }
  return specs;
}

std::vector<SlotSpec> Learner::slots(const ParameterSpec& parameter) const {
  return parts_->optimizer ? parts_->optimizer->slots(parameter) : std::vector<SlotSpec>{};
}

std::span<const StatePiece> Learner::state() const { return parts_->state; }

std::int64_t Learner::update_count() const { return parts_->update_count; }

void Learner::initialize() {
  parts_->require_training();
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
  p.require_training();
  const DeviceBatch sent = p.uploader.upload(batch, p.key.named("dropout").fork(place.step));
  p.micro_batch = place.first ? 0 : p.micro_batch + 1;
  p.run(kAccumulate, sent, place, [&] {
    if (place.first) p.backend.zero(&p.scalars->totals, sizeof(StepTotals));
    if (place.first && p.has_peers()) p.backend.zero(&p.scalars->own_loss, sizeof(double));
    p.store.begin_gradients(place.first, place.last);
    p.forward(sent,
              {.gradients = true,
               .recompute = p.recompute,
               .micro_batch = p.micro_batch,
               .eight_bit = p.eight_bit},
              &p.scalars->totals);
    p.tape.backward();
    p.store.end_gradients();
  });
}

void Learner::update(double learning_rate, const Votes& votes) {
  Parts& p = *parts_;
  p.require_training();
  p.backend.upload(&p.scalars->totals.votes, std::as_bytes(std::span(votes)));
  upload_value(p.backend, &p.scalars->plan.learning_rate, static_cast<float>(learning_rate));
  p.run(kUpdate, {}, {}, [&] { p.optimizer->update(&p.scalars->totals, &p.scalars->plan); });
  p.store.note_update();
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
  p.store.refresh();
  const DeviceBatch sent = p.uploader.upload(batch, {});
  const Buffer ranks = p.arena.allocate(DType::kInt32, 1, sent.tokens.count);
  p.run(kEvaluate, sent, {}, [&] {
    p.backend.zero(&p.scalars->evaluation, sizeof(StepTotals));
    p.forward(sent, {}, &p.scalars->evaluation, ranks.as<std::int32_t>());
  });
  const StepTotals totals = download_value(p.backend, &p.scalars->evaluation);
  std::vector<std::int32_t> host_ranks(ranks.cols);
  p.backend.download(std::as_writable_bytes(std::span(host_ranks)), ranks.data);
  LossSum sums{totals.loss, totals.weight};
  count_right(batch, host_ranks, sums);
  return sums;
}

std::vector<StatePiece> Learner::gradients() const {
  parts_->require_training();
  return parts_->pieces_in(&WeightStore::gradient_share);
}

void Learner::watch(Watcher watcher) { parts_->tape.set_watcher(std::move(watcher)); }

void Learner::show_update(const Watcher& watcher) {
  parts_->require_training();
  parts_->optimizer->show_update(watcher, &parts_->scalars->plan, &parts_->scalars->scratch);
}

std::string Learner::own_non_finite_part() const {
  if (!std::isfinite(download_value(parts_->backend, &parts_->scalars->own_loss))) return "loss";
  const ParameterGroup* group = parts_->store.last_non_finite_group();
  return group != nullptr ? "gradient of " + group->name() : "";
}

std::size_t Learner::arena_bytes() const { return parts_->arena.reserved_bytes(); }

}  // namespace troupe::compute
