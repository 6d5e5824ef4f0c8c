#include "training/trainer.h"

#include <cmath>
#include <utility>

#include "data/text/tokenizer.h"
#include "training/milestones.h"
#include "training/together.h"

namespace troupe::training {

Trainer::Trainer(std::unique_ptr<LocalModel> model, Experiment experiment, std::int64_t step,
                 DataState data)
    : model_(std::move(model)),
      experiment_(std::move(experiment)),
      schedule_(schedule(settings())),
      step_(step),
      data_(std::move(data)),
      reader_(dataset().train(), model_->micro_batch_rows()) {
  read_batch_of(step_ + 1);
  check_data();
}

checkpoint::Metadata Trainer::metadata() const {
  std::map<std::string, std::string> attachments;
  for (const data::TokenizerFile& file : dataset().tokenizer().files())
    attachments[file.name] = file.contents;
  return {.step = step_,
          .update_count = model_->learner().update_count(),
          .settings = to_toml(settings()),
          .data_state = to_text(data_),
          .attachments = std::move(attachments),
          .eval_examples = dataset().eval() != nullptr
                               ? examples_evaluated(*dataset().eval(), settings().train)
                               : 0};
}

Batch Trainer::batch_at(std::int64_t data_position, std::optional<int> micro_batch) const {
  BatchReader reader(dataset().train(), {micro_batch ? model_->micro_batch_rows().at(*micro_batch)
                                                     : Range{0, batch_rows(settings().train)}});
  reader.read(data_position);
  return reader.micro_batches().front();
}

void Trainer::amend(const Values& values) {
  assign(experiment_.settings, values);
  schedule_ = schedule(settings());
}

void Trainer::forward_backward() {
  const std::span<const Batch> batches = reader_.micro_batches();
  for (const Batch& batch : batches) {
    model_->learner().accumulate(batch, {.step = step_ + 1,
                                         .first = &batch == &batches.front(),
                                         .last = &batch == &batches.back()});
  }
  read_batch_of(step_ + 2);
}

StepOutcome Trainer::update(const Ballot& ballot) {
  const double rate = compute::learning_rate(schedule_, step_ + 1);
  model_->learner().update(rate, complete(ballot));
  const compute::StepResult result = model_->learner().finish_step();
  state_is_finite_ = result.state_is_finite;

  const StepOutcome outcome{.record = {.step = step_ + 1,
                                       .loss = result.loss,
                                       .lr = rate,
                                       .grad_norm = result.gradient_norm,
                                       .tokens = std::llround(result.weight)},
                            .finite = result.applied || result.weight == 0,
                            .tally = Ballot::from_votes(result.votes)};
  if (outcome.finite) move_on();
  return outcome;
}

void Trainer::move_on() {
  ++step_;
  data_.position += batch_rows(settings().train);
}

Ballot Trainer::poll(const Ballot& ballot) {
  compute::Votes votes = complete(ballot);
  model_->communicator().sum(votes);
  return Ballot::from_votes(votes);
}

void Trainer::check_data() {
  together(model_->communicator(), [this] { reader_.throw_if_failed(); });
}

bool Trainer::evaluation_is_due() const {
  return dataset().eval() != nullptr && evaluates_after(step_, settings().train);
}

std::optional<Score> Trainer::evaluate(const std::function<bool()>& go_on) {
  return training::evaluate(*model_, *dataset().eval(), settings().train, go_on);
}

compute::Votes Trainer::complete(Ballot ballot) const {
  ballot.bad_data = reader_.failed() ? 1 : 0;
  ballot.non_finite_state = state_is_finite_ ? 0 : 1;
  return ballot.to_votes();
}

void Trainer::read_batch_of(std::int64_t step) {
  if (step > last_step(settings().train)) return;
  reader_.read(data_.position + (step - step_ - 1) * batch_rows(settings().train));
}

}  // namespace troupe::training
