#pragma once

#include "messages/interfaces.h"
#include "training/run.h"

namespace troupe::actors {

/// It owns RUN/dumps, and tells `announcer` what became of each dump.
messages::DumpCollectorActor spawn_dump_collector(caf::actor_system& system,
                                                  const training::Run& run,
                                                  messages::AnnouncerActor announcer);

}  // namespace troupe::actors
