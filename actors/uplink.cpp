#include "actors/uplink.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <utility>

#include "actors/abandon_job.h"

namespace troupe::actors {
namespace {

class Uplink final : public messages::UplinkActor::base {
 public:
  Uplink(caf::actor_config& config, UplinkSetup setup)
      : messages::UplinkActor::base(config), setup_(std::move(setup)), vigil_(setup_.timeout) {}

  behavior_type make_behavior() override {
    return {
        [this](messages::Connected connected, messages::ShardWriterActor& writer) {
          coordinator_ = connected.peer;
          writer_ = std::move(writer);
          beat();
        },
        [this](const messages::ToRank& message) {
          vigil_.saw_life();
          std::visit([this](const auto& content) { pass_on(content); }, message);
        },
        [this](const messages::Disconnected& lost) {
          if (!dismissed_) give_up(lost.reason);
        },
        [this](const messages::ToCoordinator& message) { transmit(message); },
        [this](messages::Tick) { beat(); },
        [this](messages::Stop) {
          writer_ = nullptr;  // It holds this actor in turn.
          quit();
        },
    };
  }

 private:
  void pass_on(messages::Pulse /*pulse*/) {}
  void pass_on(const messages::WriteShard& go_ahead) { send(writer_, go_ahead); }
  void pass_on(messages::AbandonSave abandon) { send(setup_.worker, abandon); }
  void pass_on(messages::SaveAgain again) { send(setup_.worker, again); }

  void pass_on(messages::Dismissal dismissal) {
    dismissed_ = true;
    send(setup_.worker, dismissal);
  }

  void transmit(const messages::ToCoordinator& message) {
    setup_.link.send(coordinator_, messages::encode(message));
  }

  void beat() {
    if (dismissed_) return;
    if (vigil_.overdue_after_beat()) {
      give_up(
          fmt::format("it has been silent for {} s (parallel.timeout_s)", setup_.timeout.count()));
    }
    transmit(setup_.vitals.heartbeat());
    delayed_send(this, std::chrono::round<std::chrono::microseconds>(vigil_.interval()),
                 messages::Tick{});
  }

  [[noreturn]] void give_up(const std::string& reason) const {
    abandon_job(fmt::format("{} lost {}: {}", setup_.own_name, setup_.coordinator_name, reason));
  }

  UplinkSetup setup_;
  Vigil vigil_;
  PeerId coordinator_ = 0;
  messages::ShardWriterActor writer_;
  bool dismissed_ = false;
};

}  // namespace

messages::UplinkActor spawn_uplink(caf::actor_system& system, UplinkSetup setup) {
  return system.spawn<Uplink>(std::move(setup));
}

}  // namespace troupe::actors
