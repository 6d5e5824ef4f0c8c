#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/console_link.h"
#include "actors/link/link.h"
#include "checkpoint/run_folder.h"
#include "messages/interfaces.h"
#include "training/settings.h"

namespace troupe::actors {

struct CoordinatorSetup {
  training::Settings settings;
  /// By rank, as in "rank 3 on node17".
  std::vector<std::string> rank_names;
  std::vector<std::string> devices;
  /// The last step taken before this job.
  std::int64_t first_step = 0;
  training::StandingOrders orders;
  std::optional<std::int64_t> saved_step;
  std::int64_t state_bytes_per_rank = 0;
  /// Where `run.time_limit` counts from.
  std::chrono::steady_clock::time_point launch_time;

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
