#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "training/run.h"

namespace troupe::training {

/// What is wrong with each checkpoint that was tried in vain, by step.
using Damage = std::map<std::int64_t, std::string>;

/// Rank 0's changes to the folder once a launch is accepted: opens its log, sets damaged
/// checkpoints aside, journals the launch, and brings config.toml and the metrics to the starting
/// step.
void begin_attempt(Run& run, const Values& given, const Damage& damage);

}  // namespace troupe::training
