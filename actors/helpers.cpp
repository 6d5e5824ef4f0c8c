#include "actors/helpers.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <functional>
#include <utility>

#include "actors/abandon_job.h"
#include "checkpoint/catalog.h"
#include "checkpoint/names.h"
#include "checkpoint/pins.h"
#include "diagnostics/progress.h"
#include "training/milestones.h"

namespace troupe::actors {
namespace {

using diagnostics::log;

/// Runs `work` and returns what went wrong, as CAF would lose an exception's text.
std::string problem_with(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const checkpoint::ReplacedError& error) {
    abandon_job({error.what()});
  } catch (const std::exception& error) {
    return error.what();
  }
}

class Janitor final : public messages::JanitorActor::base {
 public:
  Janitor(caf::actor_config& config, const training::Run* run)
      : messages::JanitorActor::base(config),
        fs_(run->fs),
        folder_(*run->folder),
        metrics_(*run->metrics),
        events_(*run->events),
        settings_(run->trainer->settings()),
        last_entry_(run->orders.last_entry()) {}

  behavior_type make_behavior() override {
    return {
        [this](const messages::StepReports& reports) {
          write_metrics([&](auto& file) { file.append(reports.records); });
        },
        [this](messages::SaveTimed save) {
          // A failure leaves it for the next append, which says so.
          problem_with([&] { events_.append_save(save.step, save.seconds); });
        },
        [this](const messages::Commit& commit) {
          auto answer = make_response_promise<messages::CommitResult>();
          const std::string problem = problem_with(
              [&] { this->commit(commit, [&] { answer.deliver(messages::CommitResult{}); }); });
          if (answer.pending()) answer.deliver(messages::CommitResult{problem});
          if (problem.empty() && !commit.is_suspect) apply_retention();
          return answer;
        },
        [this](const messages::Record& record) { return this->record(record.entry); },
        [this](messages::Tick) {
          // Trouble is said when it holds retention up.
          problem_with([&] { read_left_orders(); });
          return std::exchange(left_, {});
        },
        [this](const messages::Farewell& farewell) { take_leave(farewell); },
        [this](const messages::Discard& discard) { folder_.discard(discard.attempt); },
        [this](messages::Stop) {
          write_metrics([](auto& file) { file.append({}); });
          problem_with([&] { close_to_consoles(); });
          quit();
        },
    };
  }

 private:
  void commit(const messages::Commit& commit, const std::function<void()>& committed) {
    // A resume never repeats these steps, so their lines must be durable first.
    write_metrics([](auto& file) { file.sync(); });
    folder_.commit(commit.receipts, commit.metadata, settings_.checkpoint.delete_old_dirs, [&] {
      const Path checkpoint = checkpoint::checkpoint_folder(dir(), commit.metadata.step);
      if (commit.pin) checkpoint::pin(fs_, checkpoint, *commit.pin);
      committed();
    });
  }

  messages::Recorded record(const training::JournalEntry& entry) {
    problem_with([&] { read_left_orders(); });  // They are older, so they go first.
    messages::Recorded result{problem_with([&] { training::add_to_journal(fs_, dir(), entry); })};
    if (entry.event == "policy") {
      training::assign(settings_, entry.values);
      result.removed = apply_retention();
    }
    return result;
  }

  void read_left_orders() {
    for (training::JournalEntry& entry :
         training::parse_journal(training::read_journal(fs_, dir(), last_entry_))) {
      last_entry_ = entry.number;
      if (entry.step) continue;
      if (entry.event == "policy") training::assign(settings_, entry.values);
      if (entry.event == "resume") {
        std::erase_if(left_.entries, [](const auto& earlier) { return earlier.event == "stop"; });
      }
      left_.entries.push_back(std::move(entry));
    }
  }

  void take_leave(const messages::Farewell& farewell) {
    const bool has_failed =
        farewell.code != ExitCode::kSuccess && farewell.code != ExitCode::kPreempted;
    if (has_failed || farewell.is_early) {
      record({.event = has_failed ? "failed" : "finished_early",
              .text = farewell.reason,
              .exit_code = static_cast<int>(farewell.code)});
    }
    tell_supervisor({farewell.reason, farewell.code});
  }

  /// The file of a job that has taken over is not this one's to remove.
  void close_to_consoles() {
    if (exists(fs_, checkpoint::job_folder(dir(), folder_.job())))
      fs_.remove(dir() / checkpoint::kConsoleFile);
  }

  [[nodiscard]] Path dir() const { return settings_.run.dir; }

  checkpoint::RetentionPlan apply_retention() {
    checkpoint::RetentionPlan removed;
    const std::string problem = problem_with([&] {
      read_left_orders();  // One may ask to keep more.
      removed = folder_.apply_retention(training::retention_policy(settings_));
    });
    if (!problem.empty()) log().warning("old checkpoints stay until the next save: " + problem);
    return removed;
  }

  /// Trouble with the metrics stops neither training nor a save, and is said once.
  template <class Write>
  void write_metrics(const Write& write) {
    const std::string with_events = problem_with([&] { write(events_); });
    std::string problem = problem_with([&] { write(metrics_); });
    if (problem.empty()) problem = with_events;
    if (std::exchange(metrics_failing_, !problem.empty()) || problem.empty()) return;
    log().warning("metrics are held in memory until they can be written: " + problem);
  }

  FileSystem& fs_;
  checkpoint::RunFolder& folder_;
  diagnostics::MetricsFile& metrics_;
  diagnostics::EventFile& events_;
  training::Settings settings_;
  std::int64_t last_entry_;
  messages::LeftOrders left_;
  bool metrics_failing_ = false;
};

class Announcer final : public messages::AnnouncerActor::base {
 public:
  Announcer(caf::actor_config& config, const training::TrainSettings& train)
      : messages::AnnouncerActor::base(config),
        progress_(log(), training::last_step(train), train.steps) {}

  behavior_type make_behavior() override {
    return {
        [this](const messages::StepReports& reports) { progress_.add(reports.records); },
        [](const messages::Notice& notice) {
          switch (notice.level) {
            case messages::Notice::Level::kInfo:
              return log().info(notice.text);
            case messages::Notice::Level::kWarning:
              return log().warning(notice.text);
            case messages::Notice::Level::kError:
              return log().error(notice.text);
          }
        },
        [this](messages::Stop) {
          log().status("");
          quit();
        },
    };
  }

 private:
  diagnostics::Progress progress_;
};

}  // namespace

messages::JanitorActor spawn_janitor(caf::actor_system& system, const training::Run& run) {
  return system.spawn<Janitor, caf::detached>(&run);
}

messages::AnnouncerActor spawn_announcer(caf::actor_system& system,
                                         const training::TrainSettings& train) {
  return system.spawn<Announcer, caf::detached>(train);
}

}  // namespace troupe::actors
