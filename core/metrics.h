// What an evaluation measures, under Tensor2Tensor's names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace troupe {

enum class Metric : std::uint8_t {
  kLoss,
  kAccuracy,
  kAccuracyTop5,
  kAccuracyPerSequence,
  kNegLogPerplexity,
};

/// In the order of the enum.
inline constexpr auto kMetricNames = std::to_array<std::string_view>(
    {"loss", "accuracy", "accuracy_top5", "accuracy_per_sequence", "neg_log_perplexity"});

constexpr std::string_view name_of(Metric metric) {
  return kMetricNames.at(static_cast<std::size_t>(metric));
}

constexpr bool is_better(Metric metric, double value, double than) {
  return metric == Metric::kLoss ? value < than : value > than;
}

/// The result of an evaluation, in which the decoder is fed the true targets.
struct Score {
  /// The mean over the targets, without label smoothing.
  double loss = 0;
  std::int64_t tokens = 0;
  double accuracy = 0;
  double accuracy_top5 = 0;
  double accuracy_per_sequence = 0;

  [[nodiscard]] constexpr double operator[](Metric metric) const {
    return std::array{loss, accuracy, accuracy_top5, accuracy_per_sequence, -loss}.at(
        static_cast<std::size_t>(metric));
  }

  bool operator==(const Score&) const = default;
};

}  // namespace troupe
