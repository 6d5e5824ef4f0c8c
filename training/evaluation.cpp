#include "training/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "training/batch_reader.h"
#include "training/together.h"

namespace troupe::training {

std::optional<Score> evaluate(LocalModel& model, const data::BatchSource& source,
                              const TrainSettings& train, const std::function<bool()>& go_on) {
  std::int64_t batches = ceil_div(source.example_count(), train.batch_size);
  if (train.eval_steps > 0) batches = std::min(batches, train.eval_steps);

  BatchReader reader(source, model.micro_batch_rows());
  std::array<double, 2> sums{};
  auto& [loss, weight] = sums;
  for (std::int64_t index = 0; index < batches; ++index) {
    if (go_on && !go_on()) return std::nullopt;
    reader.read(index * train.batch_size);
    for (const Batch& batch : reader.micro_batches()) {
      const compute::LossSum part = model.learner().evaluate(batch);
      loss += part.loss;
      weight += part.weight;
    }
  }
  together(model.communicator(), [&] { reader.throw_if_failed(); });
  model.communicator().sum(sums);
  return Score{.loss = loss / weight, .tokens = std::llround(weight)};
}

}  // namespace troupe::training
