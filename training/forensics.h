// Dumps the steps that are watched, and finds out where a NaN or an infinity came from.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "training/trainer.h"

namespace troupe::diagnostics {
struct Dump;
struct DumpNotes;
}  // namespace troupe::diagnostics

namespace troupe::training {

class Recorder;

/// Called on rank 0 only. Neither may block.
struct ForensicsOutlets {
  std::function<void(std::string text)> warn;
  /// The dump counts as waiting for the disk for as long as it is held.
  std::function<void(std::shared_ptr<const diagnostics::Dump>)> write;
};

/// What is to become of the run after a step.
struct Verdict {
  /// Why it must end, if it must.
  std::optional<std::string> stop;
  /// False if the state turned out not to be fit to save.
  bool state_is_finite = true;
};

/// All ranks make the same calls in the same order, and get the same answers. In a healthy step
/// that is not watched, it touches neither the device nor another rank.
class Forensics {
 public:
  /// The run ends when so many faults vanish on replay within `kTransientWindow` steps.
  static constexpr std::size_t kMostTransients = 3;
  static constexpr std::int64_t kTransientWindow = 1000;
  /// Beyond this, the weights are at fault and not the batches.
  static constexpr int kMostSkipsInARow = 20;

  Forensics(Trainer& trainer, compute::Backend& backend, ForensicsOutlets outlets);
  ~Forensics();
  Forensics(const Forensics&) = delete;
  Forensics& operator=(const Forensics&) = delete;

  /// Dumps the next step that begins. Only rank 0's `patterns` count; empty means those of
  /// `debug.watch`, or else everything.
  void order_dump(const std::string& patterns);

  /// Call it before Trainer::forward_backward.
  void begin_step();
  /// Call it after Trainer::update. A step that was not finite is taken again. If it is then
  /// finite, or is skipped, the trainer has moved past it and `outcome` is brought up to date.
  Verdict end_step(StepOutcome& outcome);

  /// Once a tally has shown `non_finite_state`: reports and dumps what the update of `step` did,
  /// and returns why the run must end.
  std::string explain_bad_update(std::int64_t step);

 private:
  Verdict replay(StepOutcome& outcome);
  Verdict excuse(std::int64_t step, const std::string& suspects);
  std::string name_suspects();
  std::vector<int> ranks_with_non_finite(std::span<const compute::StatePiece> pieces);
  std::string report(Recorder& recorder, std::int64_t step, bool expendable);
  void send(Recorder& recorder, diagnostics::DumpNotes notes, std::int64_t room);
  bool has_backlog();
  [[nodiscard]] std::unique_ptr<Recorder> make_seeker() const;
  [[nodiscard]] std::int64_t room() const;

  Trainer& trainer_;
  compute::Backend& backend_;
  compute::Learner& learner_;
  compute::Communicator& communicator_;
  compute::RankPlace place_;
  ForensicsOutlets outlets_;

  std::optional<std::string> order_;
  /// Of the step under way, if it is watched.
  std::unique_ptr<Recorder> watch_;
  bool watch_is_ordered_ = false;
  /// On a rank whose update went wrong, as the next step overwrites the evidence.
  std::unique_ptr<Recorder> bad_update_;
  /// Of the batch of the last step that began with a good state, and of the step under way.
  std::int64_t position_ = 0;
  std::int64_t next_position_ = 0;

  std::deque<std::int64_t> transient_steps_;
  int skips_in_a_row_ = 0;
  bool has_skipped_ = false;
  std::vector<std::weak_ptr<const diagnostics::Dump>> waiting_;
  bool dropped_last_ = false;
};

/// `debug.max_dump_mb` in bytes.
inline std::int64_t dump_limit(const Settings& settings) {
  return settings.debug.max_dump_mb << 20U;
}

}  // namespace troupe::training
