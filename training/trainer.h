#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "checkpoint/metadata.h"
#include "diagnostics/step_record.h"
#include "training/ballot.h"
#include "training/batch_reader.h"
#include "training/data_state.h"
#include "training/evaluation.h"
#include "training/local_model.h"
#include "training/settings_request.h"

namespace troupe::training {

struct StepOutcome {
  /// Without a time and an evaluation.
  diagnostics::StepRecord record;
  /// False if the loss or the gradient was not. The step has then changed nothing.
  bool finite = true;
  Ballot tally;
};

/// Takes one rank through a run's steps. All ranks make the same calls in the same order, apart
/// from the const ones. A step is `forward_backward`, which only reads the state, then `update`.
class Trainer {
 public:
  /// Goes on after `step` with a `model` that holds that step's state. Throws JobError.
  Trainer(std::unique_ptr<LocalModel> model, Experiment experiment, std::int64_t step,
          DataState data);

  [[nodiscard]] const Settings& settings() const { return experiment_.settings; }
  [[nodiscard]] const data::Dataset& dataset() const { return experiment_.dataset; }
  [[nodiscard]] const LocalModel& model() const { return *model_; }
  /// The last step taken.
  [[nodiscard]] std::int64_t step() const { return step_; }
  /// Of the next step's batch.
  [[nodiscard]] std::int64_t data_position() const { return data_.position; }
  /// False once an update has left a NaN or an infinity in this rank's share.
  [[nodiscard]] bool state_is_finite() const { return state_is_finite_; }
  [[nodiscard]] checkpoint::Metadata metadata() const;
  /// One of this rank's micro-batches, or else the whole global batch, of the step that began with
  /// that `data_position`. Empty if the data is bad.
  [[nodiscard]] Batch batch_at(std::int64_t data_position, std::optional<int> micro_batch) const;

  /// Between steps: changes the learning rate or the checkpoint policy.
  void amend(const Values& values);

  /// Also reads the batch after this one, while the device is busy.
  void forward_backward();
  /// `ballot` rides on the step's all-reduce.
  StepOutcome update(const Ballot& ballot);
  /// After a step that was not finite, one of these two makes ready to take it again, or the next.
  void read_batch_again() { read_batch_of(step_ + 1); }
  void move_on();

  /// An all-reduce of its own, for when no step is being taken. Both it and `update` fill in
  /// `bad_data` and `non_finite_state`.
  Ballot poll(const Ballot& ballot);
  /// Throws JobError if a tally has shown `bad_data`. No further step can then be taken.
  void check_data();

  [[nodiscard]] bool evaluation_is_due() const;
  /// See training::evaluate.
  std::optional<Score> evaluate(const std::function<bool()>& go_on = {});

 private:
  [[nodiscard]] compute::Votes complete(Ballot ballot) const;
  void read_batch_of(std::int64_t step);

  std::unique_ptr<LocalModel> model_;
  Experiment experiment_;
  compute::Schedule schedule_;
  std::int64_t step_;
  DataState data_;
  BatchReader reader_;
  bool state_is_finite_ = true;
};

}  // namespace troupe::training
