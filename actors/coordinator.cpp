#include "actors/coordinator.h"

#include <fmt/core.h>

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <functional>
#include <map>
#include <utility>

#include "actors/abandon_job.h"
#include "actors/console_desk.h"
#include "actors/policy.h"
#include "actors/save_queue.h"
#include "checkpoint/catalog.h"

namespace troupe::actors {
namespace {

using checkpoint::SaveAttempt;
using messages::Notice;
using messages::Order;
using Clock = std::chrono::steady_clock;

class Coordinator final : public messages::CoordinatorActor::base {
 public:
  Coordinator(caf::actor_config& config, CoordinatorSetup setup)
      : messages::CoordinatorActor::base(config),
        setup_(std::move(setup)),
        timeout_(setup_.settings.parallel.timeout_s),
        latest_(setup_.hosts.size()),
        saves_(setup_.folder.job(), static_cast<int>(setup_.hosts.size())),
        saved_step_(setup_.saved_step) {}

  behavior_type make_behavior() override {
    send(this, messages::Tick{});
    return {
        [this](const messages::FromPeer& from) {
          std::visit([&](const auto& message) { receive(from.peer, message); }, from.message);
        },
        [this](const messages::FromConsole& from) {
          std::visit([&](const auto& request) { serve(from.peer, request); }, from.request);
        },
        [this](const messages::Obeyed& obeyed) { desk_.obeyed(obeyed); },
        [this](messages::StepReports& reports) { record(std::move(reports)); },
        [this](messages::SaveRequest& request) {
          saves_.add(std::move(request));
          save_ordered_ = false;
          decide();
        },
        [this](messages::Ending& ending) {
          ending_ = std::move(ending);
          desk_.refuse_further_orders();
          save_ordered_ = false;  // Workers that have stopped take no orders.
          decide();
        },
        [this](messages::Tick) { beat(); },
        [this](messages::Stop) { quit(); },
    };
  }

 private:
  // ---- Following the ranks

  void receive(PeerId peer, const messages::Heartbeat& beat) {
    if (beat.rank < 0 || beat.rank >= std::ssize(latest_)) return;
    if (beat.save_progress > latest_[beat.rank].save_progress) save_vigil_.saw_life();
    latest_[beat.rank] = beat;
    if (ranks_.try_emplace(peer, beat.rank).second) decide();
  }

  void beat() {
    if (dismissed_) return;
    if (setup_.folder.replaced()) {
      abandon_job({fmt::format("another job has taken over {}", setup_.settings.run.dir)});
    }
    look_for_left_orders();
    if (saves_.in_flight() && save_vigil_.overdue_after_beat()) {
      fail_save(fmt::format("it made no progress for {} s (parallel.timeout_s)", timeout_.count()));
    }
    decide();
    delayed_send(this, std::chrono::round<std::chrono::microseconds>(save_vigil_.interval()),
                 messages::Tick{});
  }

  void record(messages::StepReports reports) {
    for (const diagnostics::StepRecord& record : reports.records) {
      // One long step may only have waited for an evaluation.
      const Seconds time(record.step_ms / 1000);
      step_time_ = std::min(time, std::exchange(last_step_time_, time));
    }
    desk_.observe(reports.records);
    send(setup_.janitor, reports);
    send(setup_.announcer, std::move(reports));
    decide();
  }

  // ---- Consoles

  void serve(PeerId console, messages::StatusRequest /*request*/) {
    messages::Status status = desk_.status();
    status.saved_step = saved_step_;
    if (saves_.in_flight()) {
      status.saving_step = saves_.in_flight()->step;
      status.saving_seconds = Seconds(Clock::now() - save_began_).count();
    }
    const std::vector<std::optional<double>> slow = slowdowns(latest_);
    for (std::int32_t rank = 0; rank < std::ssize(latest_); ++rank) {
      status.ranks.push_back({setup_.hosts[rank], setup_.devices[rank], latest_[rank], slow[rank]});
      status.ranks.back().latest.rank = rank;  // Also before its first heartbeat.
    }
    setup_.consoles.reply(console, status);
  }

  void serve(PeerId console, const Order& order) { desk_.take(console, order); }

  void serve(PeerId console, const messages::CheckpointRemoved& removed) {
    if (saved_step_ == removed.step) saved_step_ = removed.newest_left;
    setup_.consoles.reply(console, messages::Answer{});
  }

  void look_for_left_orders() {
    if (ending_ || std::exchange(looking_in_journal_, true)) return;
    request(setup_.janitor, caf::infinite, messages::Tick{})
        .then([this](const messages::LeftOrders& left) {
          looking_in_journal_ = false;
          for (const training::JournalEntry& entry : left.entries) desk_.take_left(entry);
        });
  }

  void journal(std::int64_t order, training::JournalEntry entry) {
    request(setup_.janitor, caf::infinite, messages::Record{std::move(entry)})
        .then([this, order](const messages::Recorded& result) { desk_.recorded(order, result); });
  }

  DeskOutlets make_outlets() {
    return {[this](PeerId console, const messages::Answer& answer) {
              setup_.consoles.reply(console, answer);
            },
            [this](Order given) { return order(given.kind, std::move(given.text)); },
            std::bind_front(&Coordinator::journal, this),
            std::bind_front(&Coordinator::announce, this, Notice::Level::kInfo)};
  }

  // ---- Deciding

  void decide() {
    if (dismissed_ || ranks_.size() < setup_.hosts.size()) return;
    if (saves_.start_next()) {
      save_began_ = Clock::now();
      save_vigil_.saw_life();
      broadcast(messages::WriteShard{*saves_.in_flight()});
    }
    if (!ending_ && !leave_ordered_ && setup_.deadline &&
        must_leave(time_budget(*setup_.deadline))) {
      leave_ordered_ = true;
      order(Order::Kind::kLeaveInTime, setup_.deadline->name);
    }
    if (!saves_.idle() || save_ordered_) return;
    if (ending_) {
      decide_last_act();
    } else if (save_is_due(history(), desk_.settings().checkpoint.every_minutes)) {
      save_ordered_ = true;
      order(failures_in_a_row_ > 0 ? Order::Kind::kRetrySave : Order::Kind::kSave);
    }
  }

  void decide_last_act() {
    switch (last_act(history(), ending_->step_to_save, failures_since_stop_, timeout_)) {
      case LastAct::kLeave:
        return dismiss(ending_->code, "");
      case LastAct::kWait:
        return;
      case LastAct::kSaveAgain:
        save_ordered_ = true;
        return broadcast(messages::SaveAgain{});
      case LastAct::kGiveUp:
        const bool promises_save =
            ending_->code == ExitCode::kSuccess || ending_->code == ExitCode::kPreempted;
        return dismiss(promises_save ? ExitCode::kFailure : ending_->code,
                       fmt::format(", but step {} could not be saved", *ending_->step_to_save));
    }
  }

  void dismiss(ExitCode code, const std::string& setback) {
    std::string text = fmt::format("{}{}; {}", ending_->reason, setback, newest_checkpoint());
    if (code == ExitCode::kPreempted) text += ", and the same command resumes from it";
    if (code == ExitCode::kNonFinite && saved_step_) {
      text += ", and `troupe ckpt rewind` goes further back if its weights are ruined";
    }
    const bool well = code == ExitCode::kSuccess || code == ExitCode::kPreempted;
    desk_.close(code, text);
    send(setup_.janitor, messages::Farewell{code, text, ending_->is_early});
    announce(well ? Notice::Level::kInfo : Notice::Level::kError, std::move(text));
    dismissed_ = true;
    broadcast(messages::Dismissal{code});
  }

  [[nodiscard]] SaveHistory history() const {
    return {saved_step_, failures_in_a_row_, Clock::now() - last_save_ended_};
  }

  [[nodiscard]] TimeBudget time_budget(const training::Deadline& deadline) const {
    return {.left = deadline.time_left(),
            .step = step_time_,
            .save = longest_save_.value_or(guess_save_time(setup_.state_bytes_per_rank)),
            .next_look = save_vigil_.interval()};
  }

  // ---- Saving

  void receive(PeerId /*peer*/, const checkpoint::ShardReceipt& receipt) {
    save_vigil_.saw_life();
    std::optional<messages::Commit> commit = saves_.count(receipt);
    if (!commit) return;
    commit->pin = desk_.pin_for(receipt.attempt.number);
    request(setup_.janitor, caf::infinite, std::move(*commit))
        .then([this, attempt = receipt.attempt](const messages::CommitResult& result) {
          if (result.problem.empty()) {
            complete_save(attempt);
          } else if (attempt == saves_.in_flight()) {
            fail_save(result.problem);
          }
          decide();
        });
  }

  void receive(PeerId peer, const messages::ShardFailure& failure) {
    const auto found = ranks_.find(peer);
    if (failure.attempt != saves_.in_flight() || found == ranks_.end()) return;
    fail_save(fmt::format("rank {} on {}: {}", found->second, setup_.hosts[found->second],
                          failure.problem));
    decide();
  }

  /// A commit that was given up on may still come through.
  void complete_save(const SaveAttempt& attempt) {
    saved_step_ = attempt.step;
    if (attempt != saves_.in_flight()) return;
    const Seconds time = Clock::now() - save_began_;
    longest_save_ = std::max(time, longest_save_.value_or(time));
    announce(Notice::Level::kInfo,
             fmt::format("saved {} in {:.2f} s", folder_of(attempt.step), time.count()));
    send(setup_.janitor, messages::SaveTimed{attempt.step, time.count()});
    failures_in_a_row_ = 0;
    end_save("");
  }

  void fail_save(const std::string& problem) {
    const SaveAttempt attempt = *saves_.in_flight();
    announce(Notice::Level::kWarning, fmt::format("STEP {} WAS NOT SAVED: {}; {}", attempt.step,
                                                  problem, newest_checkpoint()));
    broadcast(messages::AbandonSave{attempt.number});
    send(setup_.janitor, messages::Discard{attempt});
    ++failures_in_a_row_;
    if (ending_ && attempt.step == ending_->step_to_save) ++failures_since_stop_;
    end_save(problem);
  }

  void end_save(const std::string& problem) {
    desk_.save_ended(*saves_.in_flight(), problem);
    saves_.finish();
    last_save_ended_ = Clock::now();
  }

  // ---- Speaking

  [[nodiscard]] std::string folder_of(std::int64_t step) const {
    return checkpoint::checkpoint_folder(setup_.settings.run.dir, step).string();
  }

  [[nodiscard]] std::string newest_checkpoint() const {
    return saved_step_ ? "the newest checkpoint is " + folder_of(*saved_step_)
                       : "the run has no checkpoint";
  }

  std::int64_t order(Order::Kind kind, std::string text = {}) {
    send(setup_.worker, Order{++orders_, kind, std::move(text)});
    return orders_;
  }

  void announce(Notice::Level level, std::string text) {
    send(setup_.announcer, Notice{level, std::move(text)});
  }

  void broadcast(const messages::ToRank& message) {
    const std::string frame = messages::encode(message);
    for (const auto& [peer, rank] : ranks_) setup_.link.send(peer, frame);
  }

  CoordinatorSetup setup_;
  Seconds timeout_;
  std::map<PeerId, int> ranks_;
  /// By rank.
  std::vector<messages::Heartbeat> latest_;
  Seconds step_time_{};
  Seconds last_step_time_ = Seconds::max();

  SaveQueue saves_;
  Vigil save_vigil_{timeout_};
  std::optional<std::int64_t> saved_step_;
  Clock::time_point save_began_;
  Clock::time_point last_save_ended_ = Clock::now();
  std::optional<Seconds> longest_save_;
  int failures_in_a_row_ = 0;
  int failures_since_stop_ = 0;

  ConsoleDesk desk_{setup_.settings, setup_.first_step, setup_.orders, make_outlets()};
  bool looking_in_journal_ = false;

  std::int64_t orders_ = 0;
  /// Until the Workers' next request.
  bool save_ordered_ = false;
  bool leave_ordered_ = false;
  std::optional<messages::Ending> ending_;
  bool dismissed_ = false;
};

}  // namespace

messages::CoordinatorActor spawn_coordinator(caf::actor_system& system, CoordinatorSetup setup) {
  return system.spawn<Coordinator>(std::move(setup));
}

}  // namespace troupe::actors
