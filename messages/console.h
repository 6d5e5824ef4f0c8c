// The messages that travel between a console and the coordinator. Each request gets one reply.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/metrics.h"
#include "messages/wire.h"

namespace troupe::messages {

struct StatusRequest {};

/// The console has removed a checkpoint, which the job must not count on.
struct CheckpointRemoved {
  std::int64_t step = 0;
  std::optional<std::int64_t> newest_left;
};

using ConsoleRequest = std::variant<StatusRequest, Order, CheckpointRemoved>;

struct RankStatus {
  std::string host;
  std::string device;
  Heartbeat latest;
  /// Only if it is steadily slower than the rest: its work over theirs.
  std::optional<double> slowdown;
};

/// This job's losses. Each point is the mean of `stride` steps, the last perhaps of fewer.
struct LossCurve {
  std::int64_t first_step = 0;
  std::int64_t stride = 1;
  std::vector<double> points;
};

struct Status {
  /// "running", "paused" or "stopping".
  std::string state;
  std::int64_t step = 0;
  // Each once this job has measured it.
  std::optional<double> loss;
  std::optional<Score> score;
  std::optional<double> step_seconds;
  std::optional<double> tokens_per_s;
  std::optional<std::int64_t> saved_step;
  std::optional<std::int64_t> saving_step;
  double saving_seconds = 0;
  /// As TOML, with all orders so far.
  std::string settings;
  std::vector<RankStatus> ranks;
  LossCurve curve;
};

struct Answer {
  enum class Outcome : std::uint8_t {
    kDone,
    /// The order makes no sense for this run.
    kRefused,
    kFailed,
    /// The job has taken its last step.
    kTooLate,
  };

  Outcome outcome = Outcome::kDone;
  /// Unless it is done.
  std::string problem;
  /// The last step taken when the order took effect.
  std::int64_t step = 0;
  std::optional<Score> score;
  /// The steps whose checkpoints, and whose train_ds files, a new policy has removed.
  std::vector<std::int64_t> removed;
  std::vector<std::int64_t> removed_data_state;
};

using ConsoleReply = std::variant<Status, Answer>;

}  // namespace troupe::messages
