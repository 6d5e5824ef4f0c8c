// Which checkpoints to keep. Nothing here touches the disk.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/metrics.h"

namespace troupe::checkpoint {

/// A checkpoint stays if any rule keeps it. Pinned ones always stay and use up no rule's count.
struct RetentionPolicy {
  /// The newest so many; 0 keeps all.
  std::int64_t keep = 0;
  /// So many with the best finite `metric`.
  std::int64_t keep_best = 0;
  /// Those whose step is a multiple of this; 0 is off.
  std::int64_t keep_every = 0;
  /// The train_ds files of the newest so many; 0 keeps all.
  std::int64_t keep_dataset = 0;
  Metric metric = Metric::kLoss;
};

struct SavedStep {
  std::int64_t step = 0;
  std::optional<Score> score;
  bool pinned = false;
  bool has_data_state = true;
  /// How many examples `score` is the mean of.
  std::int64_t eval_examples = 0;
  /// The one that the run followed at this step.
  Metric metric = Metric::kLoss;
};

/// Steps, rising.
struct RetentionPlan {
  std::vector<std::int64_t> remove;
  std::vector<std::int64_t> remove_data_state;
};

/// By step: "pinned", or else the rules that keep it, by their names in the policy.
std::map<std::int64_t, std::vector<std::string_view>> reasons_to_keep(
    std::span<const SavedStep> saved, const RetentionPolicy& policy);

/// Never touches the newest step.
RetentionPlan plan_retention(std::span<const SavedStep> saved, const RetentionPolicy& policy);

/// The steps with a finite score, the best first by the metric of the run's newest checkpoint. A
/// tie goes to the lower loss, and then to the newer step. Only those that were scored in the same
/// way as the newest of them take part.
std::vector<std::int64_t> best_first(std::span<const SavedStep> saved);

}  // namespace troupe::checkpoint
