// The part of the coordinator that deals with consoles. It never waits, and knows no actor.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "actors/link/link.h"
#include "diagnostics/progress.h"
#include "messages/console.h"
#include "messages/local.h"

namespace troupe::actors {

struct DeskOutlets {
  std::function<void(PeerId, const messages::Answer&)> answer;
  /// Hands an order to the Workers, and returns the number that it gave it.
  std::function<std::int64_t(messages::Order)> order;
  /// Hands an entry to the Janitor, whose reply goes to `recorded`.
  std::function<void(std::int64_t order, training::JournalEntry)> record;
  std::function<void(std::string)> announce;
};

/// An order is answered once the Workers have obeyed it and the journal holds it.
class ConsoleDesk {
 public:
  ConsoleDesk(training::Settings settings, std::int64_t step,
              const training::StandingOrders& standing, DeskOutlets outlets);

  /// With the orders that have been obeyed.
  [[nodiscard]] const training::Settings& settings() const { return settings_; }
  /// Without the ranks and the saves.
  [[nodiscard]] messages::Status status() const;
  void observe(std::span<const diagnostics::StepRecord> records);

  void take(PeerId console, const messages::Order& order);
  /// An entry that a console left in the journal, as it could not reach the job.
  void take_left(const training::JournalEntry& entry);
  void obeyed(const messages::Obeyed& obeyed);
  void recorded(std::int64_t order, const messages::Recorded& recorded);

  /// What a console wants written in that save's pin, if any does.
  [[nodiscard]] std::optional<std::string> pin_for(messages::SaveNumber save) const;
  /// An empty `problem` means that the checkpoint is durable.
  void save_ended(const checkpoint::SaveAttempt& attempt, const std::string& problem);

  /// The Workers have taken their last step.
  void refuse_further_orders() { ending_ = true; }
  /// Answers all that still wait. `reason` says why the job ends.
  void close(ExitCode code, const std::string& reason);

 private:
  struct Errand {
    PeerId console = 0;
    messages::Order order;
    messages::Answer answer;
    bool is_obeyed = false;
    bool is_recorded = false;
    /// The first save that will do, while it is awaited.
    std::optional<messages::SaveNumber> save;
  };

  void check(const messages::Order& order) const;
  void record(std::int64_t number, const messages::Order& order, std::int64_t step);
  void answer_finished();
  void plot(const diagnostics::StepRecord& record);

  training::Settings settings_;
  DeskOutlets outlets_;
  std::map<std::int64_t, Errand> errands_;
  bool paused_;
  bool stop_ordered_;
  bool ending_ = false;

  /// The step and what was measured.
  messages::Status progress_;
  diagnostics::Pace pace_;
};

}  // namespace troupe::actors
