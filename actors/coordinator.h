#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/console_link.h"
#include "actors/link/link.h"
#include "checkpoint/run_folder.h"
#include "messages/interfaces.h"
#include "training/deadline.h"
#include "training/settings.h"

namespace troupe::actors {

struct CoordinatorSetup {
  training::Settings settings;
  // By rank.
  std::vector<std::string> hosts;
  std::vector<std::string> devices;
  /// The last step taken before this job.
  std::int64_t first_step = 0;
  training::StandingOrders orders;
  std::optional<std::int64_t> saved_step;
  std::int64_t state_bytes_per_rank = 0;
  std::optional<training::Deadline> deadline;

  /// Only asked what it knows without the disk.
  const checkpoint::RunFolder& folder;
  Link& link;
  ConsoleServer& consoles;
  messages::WorkerActor worker;
  messages::JanitorActor janitor;
  messages::AnnouncerActor announcer;
};

messages::CoordinatorActor spawn_coordinator(caf::actor_system& system, CoordinatorSetup setup);

}  // namespace troupe::actors
