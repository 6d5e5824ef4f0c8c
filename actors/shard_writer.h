#pragma once

#include "actors/vitals.h"
#include "checkpoint/copy_buffer.h"
#include "messages/interfaces.h"

namespace troupe::actors {

struct ShardWriterSetup {
  FileSystem& fs;
  checkpoint::CopyBuffer& buffer;
  Vitals& vitals;
  messages::UplinkActor uplink;
};

messages::ShardWriterActor spawn_shard_writer(caf::actor_system& system, ShardWriterSetup setup);

}  // namespace troupe::actors
