#include "diagnostics/score_text.h"

#include <fmt/core.h>

#include <cmath>

namespace troupe::diagnostics {

std::vector<std::pair<std::string, double>> named_metrics(const Score& score,
                                                          const std::string& prefix) {
  std::vector<std::pair<std::string, double>> named;
  for (std::size_t index = 0; index < kMetricNames.size(); ++index) {
    const auto metric = static_cast<Metric>(index);
    if (metric != Metric::kLoss && std::isnan(score[metric])) continue;
    named.emplace_back(prefix + std::string(name_of(metric)), score[metric]);
  }
  return named;
}

std::string describe(const Score& score) {
  std::string text = fmt::format("eval loss {:.4f}", score.loss);
  if (std::isnan(score.accuracy)) return text;
  return fmt::format("{}  accuracy {:.4f}  top-5 {:.4f}  per sequence {:.4f}", text, score.accuracy,
                     score.accuracy_top5, score.accuracy_per_sequence);
}

}  // namespace troupe::diagnostics
