// The memory plan of the job that is starting.
#pragma once

#include "compute/learner.h"
#include "training/memory/plan.h"

namespace troupe::training {

/// This rank's. All ranks call it together.
Machine survey_machine(compute::Communicator& communicator, const compute::Backend& backend,
                       const Settings& settings);

/// This rank's plan, with a micro-batch size that fits on all ranks. All ranks call it together.
/// Throws JobError, with the figures and the settings that would help, if the job cannot fit.
MemoryPlan plan_job(compute::Communicator& communicator, const compute::Backend& backend,
                    const Workload& workload);

/// Takes the planned arena from the device in one piece. Call it before the learner's first pass.
void reserve_planned(compute::Learner& learner, const MemoryPlan& plan);

}  // namespace troupe::training
