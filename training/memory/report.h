// A memory plan in words.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "training/memory/plan.h"

namespace troupe::training {

/// The plan's bytes by name, as reports list them.
std::array<std::pair<std::string_view, std::int64_t>, 8> parts_of(const MemoryPlan& plan);

/// As in "1.50 GiB".
std::string memory_text(std::int64_t bytes);

/// One line, for the start of a run.
std::string summarize(const MemoryPlan& plan);

/// A table, and its totals against what the machine has. Does not end in a newline.
std::string describe(const MemoryPlan& plan, const Machine& machine);

/// Changes with which a job that does not fit would, each tried with `plan_memory`, as in
/// "parallel.shard=full train.recompute=true". Those that leave the training as it is come first.
std::vector<std::string> remedies(const Workload& workload, const Machine& machine);

/// Why the job cannot run, with the table and the remedies.
std::string refusal(const MemoryPlan& plan, const Machine& machine,
                    const std::vector<std::string>& remedies);

}  // namespace troupe::training
