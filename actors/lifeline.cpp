#include "actors/lifeline.h"

#include <fmt/core.h>

#include <caf/after.hpp>
#include <caf/send.hpp>

#include "actors/rendezvous.h"
#include "actors/uplink.h"
#include "actors/watchdog.h"
#include "core/host_name.h"
#include "training/together.h"

namespace troupe::actors {
namespace {

/// `actor` need not have been started yet.
template <class Actor>
auto tell_of_closing(const Actor& actor) {
  return [&actor](PeerId peer, const std::string& reason) {
    caf::anon_send(actor, messages::Disconnected{peer, reason});
  };
}

}  // namespace

QuietScheduler::QuietScheduler() {
  set("scheduler.policy", caf::atom("sharing"));
  set("scheduler.max-threads", 2);
}

Lifeline::Lifeline(compute::Communicator& plain, const training::Settings& given)
    : timeout(given.parallel.timeout_s),
      rank(plain.place().rank),
      hosts(plain.all_gather(host_name())),
      vitals(rank),
      communicator(plain, vitals) {
  make_links(agree_on_key(plain));
  if (rank == 0) watchdog = spawn_watchdog(system, {hosts, timeout, *server, bailout});
  // The last rank is the most likely to outlive rank 0's host.
  uplink = spawn_uplink(system, {.link = *client,
                                 .vitals = vitals,
                                 .bailout = bailout,
                                 .timeout = timeout,
                                 .own_name = training::name_of_rank(rank),
                                 .first_host = hosts.front(),
                                 .is_deputy = rank == 1 || rank + 1 == std::ssize(hosts),
                                 .worker = worker()});
  try {
    self->send(uplink,
               messages::Connected{rendezvous(plain, server.get(), *client, given.run.listen)});
  } catch (const training::JobError&) {
    stop_watch();
    throw;
  }
  if (watchdog) self->send(watchdog, messages::Tick{});
}

Lifeline::~Lifeline() {
  communicator.all_gather({});  // The slowest rank is watched to its end.
  stop_watch();
}

void Lifeline::make_links(const LinkKey& key) {
  const auto to_uplink = [this](PeerId /*peer*/, const std::string& frame) {
    caf::anon_send(uplink, messages::decode<messages::ToRank>(frame));
  };
  client = std::make_unique<Link>(key, LinkEvents{to_uplink, tell_of_closing(uplink)});
  if (rank != 0) return;
  const auto to_watchdog = [this](PeerId peer, const std::string& frame) {
    caf::anon_send(watchdog,
                   messages::FromPeer{peer, messages::decode<messages::ToCoordinator>(frame)});
  };
  server = std::make_unique<Link>(key, LinkEvents{to_watchdog, tell_of_closing(watchdog)});
}

void Lifeline::stop_watch() {
  stop(uplink, "closing the link");
  stop(watchdog, "watching the ranks");
  communicator.all_gather({});  // No link may close while a rank would take that for a loss.
}

void Lifeline::stop_any(const caf::actor& actor, std::string_view task, ExitCode code) {
  const caf::scoped_actor watcher(system);
  watcher->monitor(actor);
  watcher->send(actor, messages::Stop{});
  watcher->receive(
      [](const caf::down_msg& /*down*/) {},
      caf::after(std::chrono::round<std::chrono::microseconds>(timeout)) >>
          [&] {
            abandon_job({fmt::format("{} is still {}, and leaves without waiting any longer",
                                     training::name_of_rank(rank), task),
                         code});
          });
}

}  // namespace troupe::actors
