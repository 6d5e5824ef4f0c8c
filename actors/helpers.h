// The coordinator's two helpers, which do all of its waiting.
#pragma once

#include "messages/interfaces.h"
#include "training/run.h"

namespace troupe::actors {

/// Uses the run's folder and metrics, which nothing else may until it has stopped.
messages::JanitorActor spawn_janitor(caf::actor_system& system, const training::Run& run);

messages::AnnouncerActor spawn_announcer(caf::actor_system& system,
                                         const training::TrainSettings& train);

}  // namespace troupe::actors
