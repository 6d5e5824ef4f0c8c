#pragma once

#include <atomic>
#include <functional>

#include "core/exit_code.h"
#include "training/run.h"

namespace troupe::actors {

/// Opens the run through the communicator that it is given, as training::open_run does.
using OpenRun = std::function<training::Run(compute::Communicator&)>;

/// Links the ranks, opens the run under their watch, and trains on the calling thread until the run
/// ends or the job has to leave. Once `asked_to_leave` is set on any one rank, all save the same
/// step and leave. All ranks call it together and get the same code, whose reason rank 0 has then
/// logged. `given` are the launch's settings.
///
/// Throws training::JobError. Ends the process if a rank is lost, hangs or fails on its own.
ExitCode run_job(compute::Communicator& communicator, const training::Settings& given,
                 const std::atomic<bool>& asked_to_leave, const OpenRun& open);

}  // namespace troupe::actors
