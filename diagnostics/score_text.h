// An evaluation's results under the names that logs, metrics and reports give them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/metrics.h"

namespace troupe::diagnostics {

/// What tells an evaluation's metric from a training step's, as in "eval_loss".
inline constexpr const char* kEvalPrefix = "eval_";

/// Each metric's name after `prefix`, and its value. An accuracy that is not known is left out.
std::vector<std::pair<std::string, double>> named_metrics(const Score& score,
                                                          const std::string& prefix = kEvalPrefix);

/// As in "eval loss 1.2000  accuracy 0.6000  top-5 0.9000  per sequence 0.1000".
std::string describe(const Score& score);

}  // namespace troupe::diagnostics
