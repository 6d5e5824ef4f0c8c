// The messages that stay within one process.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/metadata.h"
#include "checkpoint/shard.h"
#include "diagnostics/step_record.h"
#include "messages/console.h"
#include "messages/wire.h"
#include "training/journal.h"

namespace troupe::diagnostics {
struct Dump;
}

namespace troupe::messages {

/// All Workers have carried out a console's order.
struct Obeyed {
  Order order;
  /// The last step taken.
  std::int64_t step = 0;
  /// As the order leaves them.
  training::Settings settings;
  /// Why they could not, if they could not.
  std::string problem;
  std::optional<Score> score;
  /// The save that they are about to request for it.
  std::optional<SaveNumber> save;
};

struct Record {
  training::JournalEntry entry;
};

struct Recorded {
  /// Empty if the entry is durable.
  std::string problem;
  /// By a new policy.
  checkpoint::RetentionPlan removed;
};

/// What consoles have left in the journal since the Janitor was last asked.
struct LeftOrders {
  std::vector<training::JournalEntry> entries;
};

struct FromConsole {
  std::uint64_t peer = 0;
  ConsoleRequest request;
};

/// Steps are reported a few at a time, as waking other threads takes a core from the Worker.
struct StepReports {
  std::vector<diagnostics::StepRecord> records;
};

/// A Worker's state, which stays as it is until `progress` releases it.
struct Snapshot {
  SaveNumber save = 0;
  /// All but the attempt, which the coordinator names.
  checkpoint::ShardRequest shard;
  std::shared_ptr<checkpoint::SaveProgress> progress;
};

/// Every Worker has handed a snapshot to its ShardWriter.
struct SaveRequest {
  SaveNumber save = 0;
  checkpoint::Metadata metadata;
  /// The last step was not finite, so these weights may be ruined and must push out no others.
  bool is_suspect = false;
};

/// The Workers will take no further step.
struct Ending {
  ExitCode code = ExitCode::kSuccess;
  /// Why, as in "finished at step 40".
  std::string reason;
  /// The step that must be committed before they may leave.
  std::optional<std::int64_t> step_to_save;
  /// Whether `train.patience` has ended the run.
  bool is_early = false;
};

/// How the job ends, once nothing can change that.
struct Farewell {
  ExitCode code = ExitCode::kSuccess;
  std::string reason;
  /// As in Ending.
  bool is_early = false;
};

struct Commit {
  /// By rank.
  std::vector<checkpoint::ShardReceipt> receipts;
  checkpoint::Metadata metadata;
  /// The text of a pin to set before retention can look.
  std::optional<std::string> pin;
  /// As in SaveRequest.
  bool is_suspect = false;
};

struct CommitResult {
  /// Empty if the checkpoint is durable.
  std::string problem;
};

struct Discard {
  checkpoint::SaveAttempt attempt;
};

/// How long a save took, from its start to its commit.
struct SaveTimed {
  std::int64_t step = 0;
  double seconds = 0;
};

/// Every rank's tensors of one step.
struct WriteDump {
  std::shared_ptr<const diagnostics::Dump> dump;
};

/// A line for the user.
struct Notice {
  enum class Level : std::uint8_t { kInfo, kWarning, kError };

  Level level = Level::kInfo;
  std::string text;
};

/// What came over a connection of the link, which has the number `peer`.
struct FromPeer {
  std::uint64_t peer = 0;
  ToCoordinator message;
};

struct Connected {
  std::uint64_t peer = 0;
};

struct Disconnected {
  std::uint64_t peer = 0;
  std::string reason;
};

/// An actor's reminder to itself.
struct Tick {};

/// Ends an actor once it has dealt with all that was sent before.
struct Stop {};

}  // namespace troupe::messages
