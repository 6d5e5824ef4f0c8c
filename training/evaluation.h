#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/metrics.h"
#include "data/batch_source.h"
#include "training/local_model.h"

namespace troupe::training {

/// Scores each target of `source` once, or those of the first `train.eval_steps` global batches.
/// All ranks call it together. They ask `go_on` before each global batch, and must get the same
/// answer; if it is no, there is no score. Throws JobError for bad data.
std::optional<Score> evaluate(LocalModel& model, const data::BatchSource& source,
                              const TrainSettings& train, const std::function<bool()>& go_on = {});

/// How many of the rows `evaluate` scores.
std::int64_t examples_evaluated(const data::BatchSource& source, const TrainSettings& train);

}  // namespace troupe::training
