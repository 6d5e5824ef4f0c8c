// A console's hold on a run: its job while that can be reached, and else its folder.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/console_link.h"
#include "training/journal.h"

namespace troupe::launcher {

class ConsoleSession {
 public:
  /// Throws InputError if there is no such folder.
  explicit ConsoleSession(Path run);

  [[nodiscard]] const Path& run() const { return run_; }

  /// From the job, or else from the folder. There the state is "queued", "starting",
  /// "restarting", "stopped", "finished", "failed" or "unreachable", and the step is the newest
  /// checkpoint's.
  messages::Status status();
  /// As of the last status. A run that was never launched has the plain defaults.
  [[nodiscard]] const training::Settings& settings() const { return settings_; }
  /// Whether the last status came from the job.
  [[nodiscard]] bool is_live() const { return client_ != nullptr; }
  /// Why it did not, as a sentence for the user.
  [[nodiscard]] const std::string& absence() const { return absence_; }

  /// Call it after a live status. Waits for as long as the order takes.
  /// Throws Error if the job is lost or the user gives up.
  messages::Answer order(const messages::ConsoleRequest& request);

  [[nodiscard]] training::StandingOrders standing_orders() const;
  void journal(const training::JournalEntry& entry) const;

 private:
  messages::ConsoleReply ask(const messages::ConsoleRequest& request, bool is_patient);
  messages::Status status_from_folder(const std::optional<std::string>& unreachable);

  Path run_;
  std::unique_ptr<actors::ConsoleClient> client_;
  training::Settings settings_;
  std::string absence_;
};

/// From now on Ctrl-C ends only what is being waited for.
void catch_interrupts();
/// Whether there was a Ctrl-C since the last call.
bool was_interrupted();

}  // namespace troupe::launcher
