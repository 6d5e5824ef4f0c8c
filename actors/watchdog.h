#pragma once

#include <string>
#include <vector>

#include "actors/abandon_job.h"
#include "actors/link/link.h"
#include "actors/policy.h"
#include "messages/interfaces.h"

namespace troupe::actors {

struct WatchdogSetup {
  /// By rank.
  std::vector<std::string> hosts;
  Seconds timeout;
  Link& link;
  Bailout& bailout;
};

messages::WatchdogActor spawn_watchdog(caf::actor_system& system, WatchdogSetup setup);

/// A signal ends a rank that is still starting at once. Those that lose it wait for so long, in
/// which its launcher ends the job with that rank's exit code.
inline constexpr Seconds kGraceAtStart{2};

}  // namespace troupe::actors
