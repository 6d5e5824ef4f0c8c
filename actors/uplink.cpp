#include "actors/uplink.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <thread>
#include <utility>

#include "actors/watchdog.h"

namespace troupe::actors {
namespace {

class Uplink final : public messages::UplinkActor::base {
 public:
  Uplink(caf::actor_config& config, UplinkSetup setup)
      : messages::UplinkActor::base(config), setup_(std::move(setup)), vigil_(setup_.timeout) {}

  behavior_type make_behavior() override {
    return {
        [this](messages::Connected connected) {
          coordinator_ = connected.peer;
          beat();
        },
        [this](messages::ShardWriterActor& writer) { writer_ = std::move(writer); },
        [this](const messages::ToRank& message) {
          vigil_.saw_life();
          std::visit([this](const auto& content) { pass_on(content); }, message);
        },
        [this](const messages::Disconnected& lost) {
          if (!writer_) std::this_thread::sleep_for(kGraceAtStart);
          give_up(lost.reason, {});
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
  void pass_on(messages::Pulse pulse) { last_pulse_ = pulse; }
  void pass_on(const messages::WriteShard& go_ahead) { send(writer_, go_ahead); }
  void pass_on(messages::AbandonSave abandon) { send(setup_.worker, abandon); }
  void pass_on(messages::SaveAgain again) { send(setup_.worker, again); }
  void pass_on(messages::Dismissal dismissal) { send(setup_.worker, dismissal); }

  void transmit(const messages::ToCoordinator& message) {
    setup_.link.send(coordinator_, messages::encode(message));
  }

  void beat() {
    if (vigil_.overdue_after_beat()) {
      // This rank may be the one that is cut off, so rank 0 has the first word.
      give_up(
          fmt::format("it has been silent for {} s (parallel.timeout_s)", setup_.timeout.count()),
          1.5 * vigil_.interval());
    }
    transmit(setup_.vitals.heartbeat(vigil_.interval()));
    delayed_send(this, std::chrono::round<std::chrono::microseconds>(vigil_.interval()),
                 messages::Tick{});
  }

  [[noreturn]] void give_up(const std::string& reason, Seconds delay) const {
    const JobEnding ending{
        .reason = fmt::format(
            "{} lost {}: {}", setup_.own_name,
            messages::describe(0, setup_.first_host, last_pulse_.phase, last_pulse_.step), reason),
        .host = setup_.first_host};
    if (setup_.is_deputy) setup_.bailout.abandon(ending, delay);
    // A launcher ends all ranks when the first exits, and the deputies have yet to finish.
    std::this_thread::sleep_for(delay + Seconds(1));
    abandon_job(ending);
  }

  UplinkSetup setup_;
  Vigil vigil_;
  PeerId coordinator_ = 0;
  messages::ShardWriterActor writer_;
  messages::Pulse last_pulse_;
};

}  // namespace

messages::UplinkActor spawn_uplink(caf::actor_system& system, UplinkSetup setup) {
  return system.spawn<Uplink>(std::move(setup));
}

}  // namespace troupe::actors
