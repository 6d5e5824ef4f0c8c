#include "actors/watchdog.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <thread>
#include <unordered_map>
#include <utility>

namespace troupe::actors {
namespace {

using messages::Heartbeat;

class Watchdog final : public messages::WatchdogActor::base {
 public:
  Watchdog(caf::actor_config& config, WatchdogSetup setup)
      : messages::WatchdogActor::base(config),
        setup_(std::move(setup)),
        vigils_(setup_.hosts.size(), Vigil(setup_.timeout)) {
    for (int rank = 0; rank < std::ssize(setup_.hosts); ++rank) {
      latest_.push_back({.rank = rank, .phase = messages::Phase::kStarting});
    }
  }

  behavior_type make_behavior() override {
    return {
        [this](messages::FromPeer& from) {
          if (const auto* beat = std::get_if<Heartbeat>(&from.message)) examine(from.peer, *beat);
          if (coordinator_) send(coordinator_, std::move(from));
        },
        [this](const messages::Disconnected& lost) { lose(lost); },
        [this](messages::CoordinatorActor& coordinator) {
          coordinator_ = std::move(coordinator);
          for (const auto& [peer, rank] : ranks_) {
            send(coordinator_, messages::FromPeer{peer, latest_[rank]});
          }
        },
        [this](messages::Tick) { beat(); },
        [this](messages::Stop) {
          coordinator_ = nullptr;
          quit();
        },
    };
  }

 private:
  void examine(PeerId peer, const Heartbeat& beat) {
    if (beat.rank < 0 || beat.rank >= std::ssize(latest_)) return;
    ranks_[peer] = beat.rank;
    latest_[beat.rank] = beat;
    vigils_[beat.rank].saw_life();
    if (const std::optional<Hang> hang = find_hang(beat, latest_, setup_.timeout)) {
      setup_.bailout.abandon(
          {.reason = fmt::format("{} {} (parallel.timeout_s)", describe(beat.rank), hang->symptom),
           .host = hang->is_its_fault ? setup_.hosts[beat.rank] : ""});
    }
  }

  void lose(const messages::Disconnected& lost) {
    const auto found = ranks_.find(lost.peer);
    if (found == ranks_.end()) return;
    const int rank = found->second;
    if (!coordinator_) std::this_thread::sleep_for(kGraceAtStart);
    setup_.bailout.abandon({.reason = fmt::format("lost {}: {}", describe(rank), lost.reason),
                            .host = setup_.hosts[rank]});
  }

  void beat() {
    for (int rank = 0; rank < std::ssize(vigils_); ++rank) {
      if (!vigils_[rank].overdue_after_beat()) continue;
      setup_.bailout.abandon(
          {.reason = fmt::format("{} has been silent for {} s (parallel.timeout_s)", describe(rank),
                                 setup_.timeout.count()),
           .host = setup_.hosts[rank]});
    }
    const std::string pulse =
        messages::encode(messages::ToRank(messages::Pulse{latest_[0].phase, latest_[0].step}));
    for (const auto& [peer, rank] : ranks_) setup_.link.send(peer, pulse);
    delayed_send(this, std::chrono::round<std::chrono::microseconds>(vigils_.front().interval()),
                 messages::Tick{});
  }

  [[nodiscard]] std::string describe(int rank) const {
    return messages::describe(rank, setup_.hosts[rank], latest_[rank].phase, latest_[rank].step);
  }

  WatchdogSetup setup_;
  // By rank.
  std::vector<Vigil> vigils_;
  std::vector<Heartbeat> latest_;
  std::unordered_map<PeerId, int> ranks_;
  messages::CoordinatorActor coordinator_;
};

}  // namespace

messages::WatchdogActor spawn_watchdog(caf::actor_system& system, WatchdogSetup setup) {
  return system.spawn<Watchdog>(std::move(setup));
}

}  // namespace troupe::actors
