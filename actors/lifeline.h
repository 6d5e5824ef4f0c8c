// What joins a job's ranks beside MPI, from before the run is opened until they part: the link, and
// the watch that it carries.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "actors/abandon_job.h"
#include "actors/link/link.h"
#include "actors/vitals.h"
#include "actors/watched_communicator.h"
#include "messages/interfaces.h"
#include "training/settings.h"

namespace troupe::actors {

/// CAF's default scheduler has idle threads that wake hundreds of times a second, each time taking
/// a core from the step.
struct QuietScheduler : caf::actor_system_config {
  QuietScheduler();
};

/// All ranks make one together on the Worker's thread, and destroy it together.
struct Lifeline {
  /// Throws training::JobError if the ranks cannot be linked.
  Lifeline(compute::Communicator& plain, const training::Settings& given);
  ~Lifeline();
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;

  [[nodiscard]] messages::WorkerActor worker() const {
    return caf::actor_cast<messages::WorkerActor>(self);
  }

  /// Ends the process with `code` if the actor is still at its `task` after the timeout, as one
  /// that the disk never lets go would be.
  template <class Actor>
  void stop(const Actor& actor, std::string_view task, ExitCode code = ExitCode::kFailure) {
    if (actor) stop_any(caf::actor_cast<caf::actor>(actor), task, code);
  }

  Seconds timeout;
  int rank;
  /// By rank.
  std::vector<std::string> hosts;
  Vitals vitals;
  /// For all that the job does.
  WatchedCommunicator communicator;
  Bailout bailout;

  QuietScheduler config;
  caf::actor_system system{config};
  /// The Worker.
  caf::scoped_actor self{system};
  messages::UplinkActor uplink;
  /// On rank 0 only, like `server`.
  messages::WatchdogActor watchdog;

  // Last, as their threads use the handles above.
  std::unique_ptr<Link> server;
  std::unique_ptr<Link> client;

 private:
  void make_links(const LinkKey& key);
  void stop_watch();
  void stop_any(const caf::actor& actor, std::string_view task, ExitCode code);
};

}  // namespace troupe::actors
