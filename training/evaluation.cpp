#include "training/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "training/batch_reader.h"
#include "training/together.h"

namespace troupe::training {

std::int64_t examples_evaluated(const data::BatchSource& source, const TrainSettings& train) {
  const std::int64_t all = source.row_count();
  const bool bounded = train.eval_steps > 0 && train.eval_steps < ceil_div(all, batch_rows(train));
  return bounded ? train.eval_steps * batch_rows(train) : all;
}

std::optional<Score> evaluate(LocalModel& model, const data::BatchSource& source,
                              const TrainSettings& train, const std::function<bool()>& go_on) {
  const std::int64_t batches = ceil_div(examples_evaluated(source, train), batch_rows(train));

  BatchReader reader(source, model.micro_batch_rows());
  std::array<double, 6> sums{};
  auto& [loss, weight, right, right_in_five, sequences, right_sequences] = sums;
  for (std::int64_t index = 0; index < batches; ++index) {
    if (go_on && !go_on()) return std::nullopt;
    reader.read(index * batch_rows(train));
    for (const Batch& batch : reader.micro_batches()) {
      const compute::LossSum part = model.learner().evaluate(batch);
      loss += part.loss;
      weight += part.weight;
      right += part.right;
      right_in_five += part.right_in_five;
      sequences += part.sequences;
      right_sequences += part.right_sequences;
    }
  }
  together(model.communicator(), [&] { reader.throw_if_failed(); });
  model.communicator().sum(sums);
  return Score{.loss = loss / weight,
               .tokens = std::llround(weight),
               .accuracy = right / weight,
               .accuracy_top5 = right_in_five / weight,
               .accuracy_per_sequence = right_sequences / sequences};
}

}  // namespace troupe::training
