#include "actors/shard_writer.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <optional>
#include <utility>

namespace troupe::actors {
namespace {

class ShardWriter final : public messages::ShardWriterActor::base {
 public:
  ShardWriter(caf::actor_config& config, ShardWriterSetup setup)
      : messages::ShardWriterActor::base(config), setup_(std::move(setup)) {}

  behavior_type make_behavior() override {
    return {
        [this](messages::Snapshot& snapshot) {
          snapshot_ = std::move(snapshot);
          write_if_ready();
        },
        [this](const messages::WriteShard& go_ahead) {
          allowed_ = go_ahead.attempt;
          write_if_ready();
        },
        [this](messages::Stop) { quit(); },
    };
  }

 private:
  void write_if_ready() {
    if (!snapshot_ || snapshot_->save != allowed_.number) return;
    messages::Snapshot snapshot = *std::exchange(snapshot_, std::nullopt);
    snapshot.shard.attempt = allowed_;
    setup_.vitals.follow(snapshot.progress);
    send(setup_.uplink, write(snapshot));
  }

  messages::ToCoordinator write(const messages::Snapshot& snapshot) {
    try {
      return checkpoint::write_shard(setup_.fs, snapshot.shard, setup_.buffer, *snapshot.progress);
    } catch (const std::exception& error) {
      return messages::ShardFailure{snapshot.shard.attempt, error.what()};
    }
  }

  ShardWriterSetup setup_;
  std::optional<messages::Snapshot> snapshot_;
  checkpoint::SaveAttempt allowed_;
};

}  // namespace

messages::ShardWriterActor spawn_shard_writer(caf::actor_system& system, ShardWriterSetup setup) {
  return system.spawn<ShardWriter, caf::detached>(std::move(setup));
}

}  // namespace troupe::actors
