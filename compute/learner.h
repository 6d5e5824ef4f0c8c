// One rank's part of a model in training: its weights, its optimizer and the step that moves them.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compute/backend.h"
#include "compute/eight_bit.h"
#include "compute/models/model_config.h"
#include "compute/parallel/sharding.h"
#include "compute/parameter.h"
#include "compute/watch.h"
#include "core/batch.h"

namespace troupe::compute {

struct Network;

enum class OptimizerKind : std::uint8_t { kAdamW, kAdafactor, kMuon };

struct MuonSettings {
  float momentum = 0.95F;
  /// A matrix moves by about this root mean square, times the learning rate. AdamW's is near 0.2.
  float scale = 0.2F;
  /// Of Newton-Schulz.
  int iterations = 5;
};

struct LearnerOptions {
  ModelConfig model;
  /// Of activations and working weights: fp32 or bf16.
  DType precision = DType::kFloat32;
  std::uint64_t seed = 0;
  AdamWSettings optimizer;
  Sharding sharding = Sharding::kOptimizer;
  /// Runs each block again in backward instead of keeping its activations.
  bool recompute = false;
  OptimizerKind optimizer_kind = OptimizerKind::kAdamW;
  /// Off, the weights are kept only in `precision`, and only `evaluate` and generation work.
  /// `state()` is then empty: fill each WeightStore::owned_master, and call `adopt_state`.
  bool trains = true;
  /// Only with bf16, and only in `accumulate`.
  EightBit eight_bit = EightBit::kNone;
  /// For the hidden matrices. `optimizer` has their weight decay, and serves the other parameters.
  MuonSettings muon;
};

/// A tensor that the optimizer keeps for a parameter.
struct SlotSpec {
  std::string name;
  Shape shape;
};

/// The rows that this rank owns of one parameter, or of one of its optimizer slots.
struct StatePiece {
  const ParameterSpec* parameter = nullptr;
  /// Empty for the master weights; else a name from `Learner::slots`.
  std::string slot;
  Range rows;
  /// Device memory, dense.
  float* values = nullptr;
  /// The numbers in each of `rows`. A slot need not have its parameter's shape.
  std::int64_t row_size = 1;

  /// A vector is one row.
  [[nodiscard]] Matrix matrix() const {
    return parameter->is_matrix() ? Matrix::dense(values, DType::kFloat32, rows.size(), row_size)
                                  : Matrix::dense(values, DType::kFloat32, 1, rows.size());
  }
  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(rows.size() * row_size) * sizeof(float);
  }
};

/// Numbers that each rank adds to a step's all-reduce. Whole numbers below 2^53 stay exact.
using Votes = std::array<double, StepTotals::kVotes>;

struct MicroBatchPlace {
  /// The step that the micro-batch belongs to, which seeds its dropout.
  std::int64_t step = 0;
  bool first = true;
  bool last = true;
};

struct StepResult {
  /// The mean over the global batch's targets, and their total weight.
  double loss = 0;
  double weight = 0;
  /// Before clipping.
  double gradient_norm = 0;
  /// False if nothing changed: there were no targets, or the loss or gradient was not finite.
  bool applied = false;
  /// Summed over the ranks.
  Votes votes{};
  /// False once an update has left a non-finite value in this rank's state, which must then not be
  /// saved. Unlike the other fields, it can differ between ranks.
  bool state_is_finite = true;
};

struct LossSum {
  /// Without label smoothing.
  double loss = 0;
  double weight = 0;
  /// The weight of the targets that were the most likely token, and among the five most likely.
  double right = 0;
  double right_in_five = 0;
  /// The segments that have a target, and those whose targets were all the most likely token.
  double sequences = 0;
  double right_sequences = 0;
};

/// A step is `accumulate` for each micro-batch, then `update`, then `finish_step`. Only the last
/// waits for the device, so the next batch can be prepared before it. All ranks make the same calls
/// in the same order, with empty batches if need be. Use it on the back end's thread.
class Learner {
 public:
  /// The state is unspecified until `initialize`, or until it is filled and `adopt_state` is
  /// called. Throws InputError if it is to train with an `eight_bit` that the device lacks.
  Learner(Backend& backend, const LearnerOptions& options);
  ~Learner();
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  /// For generation and for planning memory.
  [[nodiscard]] Network& network() const;

  /// All of the model's parameters, whoever owns them.
  [[nodiscard]] std::vector<const ParameterSpec*> parameters() const;
  /// What the optimizer keeps for one of them. Nothing, unless the learner trains.
  [[nodiscard]] std::vector<SlotSpec> slots(const ParameterSpec& parameter) const;
  /// This rank's share of the state; no piece is empty. Only `update` changes the values, so from
  /// `finish_step` until then another thread may read them with Backend::download_settled.
  [[nodiscard]] std::span<const StatePiece> state() const;
  /// The number of updates applied, as of the last `finish_step`.
  [[nodiscard]] std::int64_t update_count() const;

  /// Draws the starting weights from the seed and clears the optimizer.
  void initialize();
  /// Continues from what the caller has written to every piece of `state()`.
  void adopt_state(std::int64_t update_count);

  /// Forward and backward. Throws InputError for a token or position that the model lacks.
  void accumulate(const Batch& batch, const MicroBatchPlace& place);
  void update(double learning_rate, const Votes& votes = {});
  StepResult finish_step();

  /// Forward only, without dropout: this rank's sums over `batch`. Call it between steps.
  LossSum evaluate(const Batch& batch);

  /// This rank's share of the last step's gradient of the summed loss.
  [[nodiscard]] std::vector<StatePiece> gradients() const;
  /// Shows every later op to `watcher`; an empty one ends that. It changes no result. All ranks
  /// must be watched in the same steps, as they then wait for each reduction in turn.
  void watch(Watcher watcher);
  /// Shows the last update, as a watcher would have seen it. Needs no other rank.
  void show_update(const Watcher& watcher);
  /// What was not finite in the last step before it was added to the other ranks': "loss", or the
  /// likes of "gradient of blocks/3". Empty if nothing was, and on a lone rank.
  [[nodiscard]] std::string own_non_finite_part() const;
  /// The device memory that activations have needed so far.
  [[nodiscard]] std::size_t arena_bytes() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::compute
