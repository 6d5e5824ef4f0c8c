#include "checkpoint/retention.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <tuple>
#include <utility>

namespace troupe::checkpoint {
namespace {

std::vector<SavedStep> unpinned_newest_first(std::span<const SavedStep> saved) {
  std::vector<SavedStep> unpinned(saved.begin(), saved.end());
  std::erase_if(unpinned, [](const SavedStep& item) { return item.pinned; });
  std::ranges::sort(unpinned, std::greater(), &SavedStep::step);
  return unpinned;
}

/// Scores compare only within one: the number of examples, and what is measured.
using League = std::pair<std::int64_t, Metric>;

/// Each league's steps, the best first. One that recorded only its loss goes by that.
std::map<League, std::vector<std::int64_t>> rank(std::span<const SavedStep> saved, Metric wanted) {
  std::vector<std::tuple<double, double, std::int64_t, League>> entries;
  for (const SavedStep& item : saved) {
    if (!item.score || !std::isfinite(item.score->loss)) continue;
    const Score& score = *item.score;
    const Metric metric = std::isfinite(score[wanted]) ? wanted : Metric::kLoss;
    const double shortfall = is_better(metric, 0, 1) ? score[metric] : -score[metric];
    entries.emplace_back(shortfall, score.loss, -item.step, League{item.eval_examples, metric});
  }
  std::ranges::sort(entries);
  std::map<League, std::vector<std::int64_t>> leagues;
  for (const auto& [shortfall, loss, negated_step, league] : entries) {
    leagues[league].push_back(-negated_step);
  }
  return leagues;
}

std::set<std::int64_t> best_of_each_league(std::span<const SavedStep> saved,
                                           const RetentionPolicy& policy) {
  std::set<std::int64_t> best;
  for (const auto& [league, steps] : rank(saved, policy.metric)) {
    best.insert(steps.begin(),
                steps.begin() + std::clamp<std::int64_t>(policy.keep_best, 0, std::ssize(steps)));
  }
  return best;
}

}  // namespace

std::vector<std::int64_t> best_first(std::span<const SavedStep> saved) {
  std::vector<std::int64_t> newest;
  if (saved.empty()) return newest;
  const Metric metric = std::ranges::max(saved, {}, &SavedStep::step).metric;
  for (const auto& [league, steps] : rank(saved, metric)) {
    if (newest.empty() || std::ranges::max(steps) > std::ranges::max(newest)) newest = steps;
  }
  return newest;
}

std::map<std::int64_t, std::vector<std::string_view>> reasons_to_keep(
    std::span<const SavedStep> saved, const RetentionPolicy& policy) {
  const std::vector<SavedStep> unpinned = unpinned_newest_first(saved);
  const std::set<std::int64_t> best = best_of_each_league(unpinned, policy);

  std::map<std::int64_t, std::vector<std::string_view>> reasons;
  for (const SavedStep& item : saved) {
    if (item.pinned) reasons[item.step] = {"pinned"};
  }
  std::int64_t newer = 0;
  for (const SavedStep& item : unpinned) {
    std::vector<std::string_view>& rules = reasons[item.step];
    if (policy.keep <= 0 || newer++ < policy.keep) rules.emplace_back("keep");
    if (best.contains(item.step)) rules.emplace_back("keep_best");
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
