#pragma once

#include <atomic>
#include <caf/scoped_actor.hpp>

#include "actors/vitals.h"
#include "messages/interfaces.h"
#include "training/run.h"

namespace troupe::actors {

struct WorkerSetup {
  const training::Run& run;
  Vitals& vitals;
  /// Set by a signal, on any one rank.
  const std::atomic<bool>& asked_to_leave;
  messages::ShardWriterActor writer;
  // Null except on rank 0.
  messages::CoordinatorActor coordinator;
  messages::DumpCollectorActor collector;
  messages::AnnouncerActor announcer;
};

/// Makes the calling thread, which must be the back end's, the messages::WorkerActor behind `self`.
/// Trains until the coordinator's dismissal, and returns its code. By then no save reads the state.
ExitCode run_worker(caf::scoped_actor& self, const WorkerSetup& setup);

}  // namespace troupe::actors
