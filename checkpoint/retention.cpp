#include "checkpoint/retention.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

namespace troupe::checkpoint {
namespace {

std::vector<SavedStep> unpinned_newest_first(std::span<const SavedStep> saved) {
  std::vector<SavedStep> unpinned(saved.begin(), saved.end());
  std::erase_if(unpinned, [](const SavedStep& item) { return item.pinned; });
  std::ranges::sort(unpinned, std::greater(), &SavedStep::step);
  return unpinned;
}

bool is_ranked(const SavedStep& item) { return item.eval_loss && std::isfinite(*item.eval_loss); }

/// Of those that were scored on the same examples as `like`.
std::vector<std::int64_t> rank(std::span<const SavedStep> saved, const SavedStep& like) {
  std::vector<std::pair<double, std::int64_t>> ranking;
  for (const SavedStep& item : saved) {
    if (is_ranked(item) && item.eval_examples == like.eval_examples)
      ranking.emplace_back(*item.eval_loss, -item.step);
  }
  std::ranges::sort(ranking);
  std::vector<std::int64_t> steps;
  steps.reserve(ranking.size());
  for (const auto& [loss, negated_step] : ranking) steps.push_back(-negated_step);
  return steps;
}

}  // namespace

std::vector<std::int64_t> best_first(std::span<const SavedStep> saved) {
  const auto newest = std::ranges::max_element(
      saved, {}, [](const SavedStep& item) { return std::pair(is_ranked(item), item.step); });
  return newest == saved.end() ? std::vector<std::int64_t>{} : rank(saved, *newest);
}

std::vector<std::int64_t> best_of_each_evaluation(std::span<const SavedStep> saved,
                                                  std::int64_t count) {
  std::vector<std::int64_t> best;
  std::set<std::int64_t> seen;
  for (const SavedStep& item : saved) {
    if (!seen.insert(item.eval_examples).second) continue;
    const std::vector<std::int64_t> ranking = rank(saved, item);
    best.insert(best.end(), ranking.begin(),
                ranking.begin() + std::clamp<std::int64_t>(count, 0, std::ssize(ranking)));
  }
  return best;
}

std::map<std::int64_t, std::vector<std::string_view>> reasons_to_keep(
    std::span<const SavedStep> saved, const RetentionPolicy& policy) {
  const std::vector<SavedStep> unpinned = unpinned_newest_first(saved);
  const std::vector<std::int64_t> best = best_of_each_evaluation(unpinned, policy.keep_best);

  std::map<std::int64_t, std::vector<std::string_view>> reasons;
  for (const SavedStep& item : saved) {
    if (item.pinned) reasons[item.step] = {"pinned"};
  }
  std::int64_t newer = 0;
  for (const SavedStep& item : unpinned) {
    std::vector<std::string_view>& rules = reasons[item.step];
    if (policy.keep <= 0 || newer++ < policy.keep) rules.emplace_back("keep");
    if (std::ranges::count(best, item.step) != 0) rules.emplace_back("keep_best");
    if (policy.keep_every > 0 && item.step % policy.keep_every == 0) {
      rules.emplace_back("keep_every");
    }
  }
  return reasons;
}

RetentionPlan plan_retention(std::span<const SavedStep> saved, const RetentionPolicy& policy) {
  const auto reasons = reasons_to_keep(saved, policy);
  RetentionPlan plan;
  std::int64_t data_states = 0;
  for (const SavedStep& item : unpinned_newest_first(saved)) {
    if (reasons.at(item.step).empty()) {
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
