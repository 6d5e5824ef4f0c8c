// The messages that travel between a rank and the coordinator, and their form as bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/save_attempt.h"
#include "core/exit_code.h"

namespace troupe::messages {

/// Counts a job's saves from 1. Every rank makes the same saves, so each counts for itself.
using SaveNumber = std::int64_t;

enum class Phase : std::uint8_t {
  kTraining,
  kEvaluating,
  kWaitingForSave,
  kFinishing,
  kPaused,
  kStarting,
};

/// As in "waiting for a save".
std::string_view describe(Phase phase);
/// As in "rank 3 on node17 (last seen evaluating after step 40)".
std::string describe(int rank, const std::string& host, Phase phase, std::int64_t step);

/// Something that all ranks must do at the same step. It enters at rank 0's Worker, which passes it
/// on when a ballot has told the others to listen.
struct Order {
  enum class Kind : std::uint8_t {
    // The coordinator's own.
    kSave,
    kRetrySave,
    kLeaveInTime,
    // A console's.
    kSaveNow,
    kPolicy,
    kRate,
    kEvaluate,
    kDump,
    kPause,
    kResume,
    kStop,
  };

  /// Rises from 1. The coordinator gives it.
  std::int64_t number = 0;
  Kind kind = Kind::kSave;
  /// A save's pin, a dump's patterns, the name of a time limit, or settings as training::to_lines
  /// writes them.
  std::string text;
};

using Orders = std::vector<Order>;

// ---- From a rank

/// Sent on a timer, whatever the Worker is doing. The first one introduces the rank.
struct Heartbeat {
  std::int32_t rank = 0;
  Phase phase = Phase::kTraining;
  /// The last step that the rank finished.
  std::int64_t step = 0;
  /// Grows for as long as the rank's part of a save advances.
  std::int64_t save_progress = 0;
  /// Of that last step.
  double step_ms = 0;
  /// The most host memory that the process has held.
  std::int64_t peak_bytes = 0;
  /// What the rank holds on a device that has memory of its own.
  std::int64_t device_bytes = 0;
  /// The median of recent steps, less their waits for other ranks. 0 until there are enough.
  double work_ms = 0;

  /// Whether the Worker is waiting for other ranks.
  bool is_waiting = false;
  /// For how long it has not entered a step or a phase, nor heard from other ranks.
  double stalled_s = 0;
  /// The last part of that, in which the process has used neither a processor nor a disk.
  double idle_s = 0;
  /// Without evaluations and waits for a save.
  double longest_step_s = 0;

  bool operator==(const Heartbeat&) const = default;
};

/// The rank could not write its shard.
struct ShardFailure {
  checkpoint::SaveAttempt attempt;
  std::string problem;

  bool operator==(const ShardFailure&) const = default;
};

using ToCoordinator = std::variant<Heartbeat, checkpoint::ShardReceipt, ShardFailure>;

// ---- From the coordinator

/// The watchdog's own heartbeat, with what rank 0 was last seen doing.
struct Pulse {
  Phase phase = Phase::kStarting;
  std::int64_t step = 0;

  bool operator==(const Pulse&) const = default;
};

/// It is this save's turn.
struct WriteShard {
  checkpoint::SaveAttempt attempt;

  bool operator==(const WriteShard&) const = default;
};

/// This save will not be committed, so nothing needs to wait for it.
struct AbandonSave {
  SaveNumber save = 0;

  bool operator==(const AbandonSave&) const = default;
};

/// For Workers that have taken their last step, whose save has failed.
struct SaveAgain {
  bool operator==(const SaveAgain&) const = default;
};

/// The job is over.
struct Dismissal {
  ExitCode code = ExitCode::kSuccess;

  bool operator==(const Dismissal&) const = default;
};

using ToRank = std::variant<Pulse, WriteShard, AbandonSave, SaveAgain, Dismissal>;

/// `Message` is ToCoordinator, ToRank, Orders, ConsoleRequest or ConsoleReply.
template <class Message>
std::string encode(const Message& message);

/// Throws DamageError unless `frame` is exactly one message. No length inside it is believed that
/// is greater than the frame's own.
template <class Message>
Message decode(const std::string& frame);

}  // namespace troupe::messages
