#include "checkpoint/retention.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace troupe::checkpoint {

std::vector<std::int64_t> best_first(std::span<const SavedStep> saved) {
  std::vector<std::pair<double, std::int64_t>> ranking;
  for (const SavedStep& item : saved) {
    if (item.eval_loss && std::isfinite(*item.eval_loss)) {
      ranking.emplace_back(*item.eval_loss, -item.step);
    }
  }
  std::ranges::sort(ranking);
  std::vector<std::int64_t> steps;
  steps.reserve(ranking.size());
  for (const auto& [loss, negated_step] : ranking) steps.push_back(-negated_step);
  return steps;
}

RetentionPlan plan_retention(std::span<const SavedStep> saved, const RetentionPolicy& policy) {
  std::vector<SavedStep> unpinned(saved.begin(), saved.end());
  std::erase_if(unpinned, [](const SavedStep& item) { return item.pinned; });
  std::ranges::sort(unpinned, std::greater(), &SavedStep::step);
  std::vector<std::int64_t> best = best_first(unpinned);
  if (std::ssize(best) > policy.keep_best) best.resize(std::max<std::int64_t>(policy.keep_best, 0));

  RetentionPlan plan;
  std::int64_t newer = 0;
  std::int64_t data_states = 0;
  for (const SavedStep& item : unpinned) {
    const bool kept = policy.keep <= 0 || newer++ < policy.keep ||
                      std::ranges::count(best, item.step) != 0 ||
                      (policy.keep_every > 0 && item.step % policy.keep_every == 0);
    if (!kept) {
      plan.remove.push_back(item.step);
    } else if (item.has_data_state && policy.keep_dataset > 0 &&
               ++data_states > policy.keep_dataset) {
      plan.remove_data_state.push_back(item.step);
    }
  }
  std::ranges::reverse(plan.remove);
  std::ranges::reverse(plan.remove_data_state);
  return plan;
}

}  // namespace troupe::checkpoint
