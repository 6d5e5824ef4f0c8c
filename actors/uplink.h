#pragma once

#include <string>

#include "actors/abandon_job.h"
#include "actors/link/link.h"
#include "actors/policy.h"
#include "actors/vitals.h"
#include "messages/interfaces.h"

namespace troupe::actors {

struct UplinkSetup {
  Link& link;
  Vitals& vitals;
  Bailout& bailout;
  Seconds timeout;
  /// As in "rank 3 on node17".
  std::string own_name;
  /// Rank 0's.
  std::string first_host;
  /// Whether this is one of the few ranks that report the loss of rank 0 for all.
  bool is_deputy = false;
  messages::WorkerActor worker;
};

messages::UplinkActor spawn_uplink(caf::actor_system& system, UplinkSetup setup);

}  // namespace troupe::actors
