// Each actor's whole protocol.
#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include "messages/local.h"
#include "messages/wire.h"

// CAF never serializes a message: what leaves the process goes through the link.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::AbandonSave)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Commit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::CommitResult)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Connected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Discard)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Disconnected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Dismissal)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Ending)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Farewell)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::FromConsole)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::FromPeer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::LeftOrders)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Notice)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Obeyed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Order)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Record)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Recorded)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::SaveAgain)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::SaveRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::SaveTimed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Snapshot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::StepReports)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Stop)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::Tick)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::ToCoordinator)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::ToRank)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::WriteDump)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::messages::WriteShard)

namespace troupe::messages {

// ---- On every rank

/// Owns the device and takes the steps. It reads its mailbox between them.
using WorkerActor = caf::typed_actor<
    // On rank 0 only.
    caf::reacts_to<Order>,
    // Releases that save's snapshot, even if the disk hangs.
    caf::reacts_to<AbandonSave>,
    // Only after the Worker has sent its Ending.
    caf::reacts_to<SaveAgain>, caf::reacts_to<Dismissal>>;

/// Writes this rank's shard once it has both the snapshot and the go-ahead, in either order, and
/// answers the coordinator with a receipt or a failure. It waits on the disk.
using ShardWriterActor =
    caf::typed_actor<caf::reacts_to<Snapshot>, caf::reacts_to<WriteShard>, caf::reacts_to<Stop>>;

/// A rank's end of the link. It passes messages both ways, sends the rank's heartbeats, and ends
/// the process if rank 0 is lost.
using UplinkActor = caf::typed_actor<
    // Starts it.
    caf::reacts_to<Connected>,
    // Once the run is open: the ShardWriter that it serves.
    caf::reacts_to<ShardWriterActor>,
    // From the link.
    caf::reacts_to<ToRank>, caf::reacts_to<Disconnected>,
    // For the link.
    caf::reacts_to<ToCoordinator>,
    // From itself and from its owner.
    caf::reacts_to<Tick>, caf::reacts_to<Stop>>;

// ---- On rank 0

/// Decides when to save and when to leave, and answers consoles. It never waits for anything.
using CoordinatorActor = caf::typed_actor<
    // From the Watchdog, and from the consoles' link.
    caf::reacts_to<FromPeer>, caf::reacts_to<FromConsole>,
    // From rank 0's Worker, which speaks for all. A step's report precedes the request to save it.
    caf::reacts_to<StepReports>, caf::reacts_to<SaveRequest>, caf::reacts_to<Ending>,
    caf::reacts_to<Obeyed>,
    // From itself and from its owner.
    caf::reacts_to<Tick>, caf::reacts_to<Stop>>;

/// Ends the job when a rank is lost or hangs, from before the run is opened until the ranks part.
using WatchdogActor = caf::typed_actor<
    // From the link.
    caf::reacts_to<FromPeer>, caf::reacts_to<Disconnected>,
    // Once the run is open. It is then passed each rank's latest heartbeat, and all that follows.
    caf::reacts_to<CoordinatorActor>,
    // The first starts it, once all ranks are connected.
    caf::reacts_to<Tick>, caf::reacts_to<Stop>>;

/// Changes the run's folder on the coordinator's behalf. It waits on the disk.
using JanitorActor = caf::typed_actor<
    // Append to the metrics and to TensorBoard's events.
    caf::reacts_to<StepReports>, caf::reacts_to<SaveTimed>,
    // Syncs the metrics, commits, answers, and then applies retention.
    caf::replies_to<Commit>::with<CommitResult>,
    // Adds to the journal. A new policy is applied before the answer.
    caf::replies_to<Record>::with<Recorded>,
    // Looks in the journal.
    caf::replies_to<Tick>::with<LeftOrders>,
    // Tells the journal, and a supervisor.
    caf::reacts_to<Farewell>,
    // Frees the space of a save that will not be committed.
    caf::reacts_to<Discard>, caf::reacts_to<Stop>>;

/// Writes the dumps that rank 0's Worker has gathered. It waits on the disk, and nothing waits for
/// it.
using DumpCollectorActor = caf::typed_actor<caf::reacts_to<WriteDump>, caf::reacts_to<Stop>>;

/// Writes to the screen and the log, so that a terminal that is held up holds up no save.
using AnnouncerActor =
    caf::typed_actor<caf::reacts_to<StepReports>, caf::reacts_to<Notice>, caf::reacts_to<Stop>>;

}  // namespace troupe::messages
