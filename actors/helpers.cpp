#include "actors/helpers.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <functional>
#include <utility>

#include "actors/abandon_job.h"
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
    abandon_job(error.what());
  } catch (const std::exception& error) {
    return error.what();
  }
}

class Janitor final : public messages::JanitorActor::base {
 public:
  Janitor(caf::actor_config& config, const training::Run* run)
      : messages::JanitorActor::base(config),
        folder_(*run->folder),
        metrics_(*run->metrics),
        events_(*run->events),
        policy_(run->trainer->settings().checkpoint) {}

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
          const std::string problem = problem_with([&] { this->commit(commit); });
          answer.deliver(messages::CommitResult{problem});
          if (problem.empty()) apply_retention();
          return answer;
        },
        [this](const messages::Discard& discard) { folder_.discard(discard.attempt); },
        [this](messages::Stop) {
          write_metrics([](auto& file) { file.append({}); });
          quit();
        },
    };
  }

 private:
  void commit(const messages::Commit& commit) {
    // A resume never repeats these steps, so their lines must be durable first.
    write_metrics([](auto& file) { file.sync(); });
    folder_.commit(commit.receipts, commit.metadata, policy_.delete_old_dirs);
  }

  void apply_retention() {
    const std::string problem = problem_with([&] {
      folder_.apply_retention({.keep = policy_.keep,
                               .keep_best = policy_.keep_best,
                               .keep_every = policy_.keep_every,
                               .keep_dataset = policy_.keep_dataset});
    });
    if (!problem.empty()) log().warning("old checkpoints stay until the next save: " + problem);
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

  checkpoint::RunFolder& folder_;
  diagnostics::MetricsFile& metrics_;
  diagnostics::EventFile& events_;
  training::CheckpointSettings policy_;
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
