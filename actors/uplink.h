#pragma once

#include <string>

#include "actors/link/link.h"
#include "actors/policy.h"
#include "actors/vitals.h"
#include "messages/interfaces.h"

namespace troupe::actors {

struct UplinkSetup {
  Link& link;
  const Vitals& vitals;
  Seconds timeout;
  /// As in "rank 3 on node17".
  std::string own_name;
  std::string coordinator_name;
  messages::WorkerActor worker;
};

messages::UplinkActor spawn_uplink(caf::actor_system& system, UplinkSetup setup);

}  // namespace troupe::actors
