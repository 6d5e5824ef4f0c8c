#include "actors/worker.h"

#include <fmt/core.h>

#include <algorithm>
#include <caf/blocking_actor.hpp>
#include <chrono>
#include <deque>
#include <map>
#include <thread>
#include <utility>

#include "training/forensics.h"
#include "training/milestones.h"
#include "training/together.h"

namespace troupe::actors {
namespace {

using messages::Ending;
using messages::Order;
using messages::Phase;
using training::Ballot;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::chrono::milliseconds kTimeBetweenReports{250};
constexpr std::chrono::milliseconds kTimeBetweenPolls{100};
constexpr const char* kNoFurtherStep = "the job will take no further step";

class Worker {
 public:
  Worker(caf::scoped_actor& self, const WorkerSetup& setup)
      : self_(self),
        setup_(setup),
        trainer_(*setup.run.trainer),
        settings_(trainer_.settings()),
        score_(setup.run.score),
        best_(setup.run.best),
        offered_step_(setup.run.saved_step.value_or(0)),
        paused_(setup.run.orders.pause()),
        old_rates_(setup.run.orders.changes_beyond(setup.run.saved_step.value_or(0))),
        old_dumps_(setup.run.orders.dumps_from(trainer_.step())) {
    if (setup.run.orders.stop()) stop();
  }

  ExitCode run() {
    const Ending ending = train();
    enter(Phase::kFinishing);
    report();
    tell_coordinator(ending);
    while (!dismissal_) self_->receive(handlers_);
    for (const auto& [number, save] : saves_) save->cancel();
    return *dismissal_;
  }

 private:
  // ---- Training

  Ending train() {
    save();  // A branch's first state, after which it no longer needs its source.
    while (!is_at_last_step() && !interruption_) {
      repeat_old_orders();
      paused_ ? idle() : take_step();
      while (!due_.empty()) carry_out_next();
      if (!interruption_ && (save_ordered_ || save_is_scheduled())) save();
    }
    save();
    Ending ending = interruption_.value_or(Ending{
        .reason = trainer_.step() < settings_.train.steps ? "reached train.stop_at" : "finished"});
    if (ending.code == ExitCode::kSuccess || ending.code == ExitCode::kPreempted) {
      ending.reason += fmt::format(" at step {}", trainer_.step());
      if (best_ && is_out_of_patience()) ending = early_ending(*best_);
    }
    if (state_is_finite_ && trainer_.step() > 0) ending.step_to_save = trainer_.step();
    return ending;
  }

  [[nodiscard]] Ending early_ending(const checkpoint::BestSoFar& best) const {
    return {.reason = fmt::format(
                "finished early at step {}, as {} has not improved on step {}'s {:.4f} in {} "
                "evaluations (train.patience)",
                trainer_.step(), name_of(settings_.train.metric), best.step, best.value,
                best.evaluations_since),
            .is_early = true};
  }

  void take_step() {
    enter(Phase::kTraining);
    forensics_.begin_step();
    trainer_.forward_backward();
    wait_until_state_is_free();
    training::StepOutcome outcome = trainer_.update(ballot());
    const training::Verdict verdict = forensics_.end_step(outcome);
    if (outcome.tally.non_finite_state > 0) return reject_state(outcome.record.step - 1);
    step_was_finite_ = outcome.finite;
    if (!verdict.state_is_finite) state_is_finite_ = false;
    if (verdict.stop) interruption_ = {ExitCode::kNonFinite, *verdict.stop};
    if (trainer_.step() < outcome.record.step) return;
    heed(outcome.tally);

    const Clock::time_point now = Clock::now();
    outcome.record.step_ms = Milliseconds(now - std::exchange(last_step_end_, now)).count();
    setup_.vitals.end_step(outcome.record.step_ms);
    outcome.record.save_wait_ms = std::exchange(save_wait_, {}).count();
    score_.reset();
    if (trainer_.evaluation_is_due() ||
        std::ranges::count(due_, Order::Kind::kEvaluate, &Order::kind) > 0) {
      evaluate();
    } else if (interruption_ && interruption_->code == ExitCode::kPreempted && is_at_last_step()) {
      interruption_.reset();  // There is nothing left to interrupt.
    }
    if (score_ && trainer_.evaluation_is_due()) {
      training::count_evaluation(best_, trainer_.step(), *score_, settings_.train.metric);
    }
    outcome.record.score = score_;
    reports_.records.push_back(outcome.record);
    if (score_ || now - last_report_ >= kTimeBetweenReports) report();
  }

  void idle() {
    if (state_is_held_) wait_until_state_is_free();
    enter(Phase::kPaused);
    std::this_thread::sleep_for(kTimeBetweenPolls);
    heed(trainer_.poll(ballot()));
    restart_step_clock();
  }

  void restart_step_clock() {
    last_step_end_ = Clock::now();
    save_wait_ = {};
  }

  void evaluate() {
    enter(Phase::kEvaluating);
    report();
    try {
      const auto score = trainer_.evaluate([this] {
        heed(trainer_.poll(ballot()));
        return !interruption_;
      });
      if (score) score_ = score;
    } catch (const training::JobError& error) {
      interruption_ = {error.code(), error.what()};
    }
  }

  void reject_state(std::int64_t step) {
    if (!std::exchange(state_is_finite_, false)) return;
    interruption_ = {ExitCode::kNonFinite, forensics_.explain_bad_update(step)};
  }

  // ---- Acting together

  Ballot ballot() {
    while (self_->has_next_message()) self_->receive(handlers_);
    return {.signalled = setup_.asked_to_leave ? 1 : 0, .orders = std::ssize(orders_)};
  }

  void heed(const Ballot& tally) {
    if (tally.orders > 0) share_orders(tally.orders);
    if (tally.signalled > 0) leave("left on a signal");
    if (tally.non_finite_state > 0) reject_state(trainer_.step());
    if (tally.bad_data == 0 || !state_is_finite_) return;
    try {
      trainer_.check_data();
    } catch (const training::JobError& error) {
      interruption_ = {error.code(), error.what()};
    }
  }

  void share_orders(std::int64_t count) {
    const auto end = orders_.begin() + std::min(count, std::ssize(orders_));
    const std::string shared = trainer_.model().communicator().broadcast(
        messages::encode(messages::Orders(orders_.begin(), end)));
    orders_.erase(orders_.begin(), end);
    for (const Order& order : messages::decode<messages::Orders>(shared)) {
      if (order.kind == Order::Kind::kSave) {
        save_ordered_ = true;
      } else if (order.kind == Order::Kind::kRetrySave) {
        save_ordered_ = true;
        offered_step_.reset();  // A paused job has no later step to save instead.
      } else if (order.kind == Order::Kind::kLeaveInTime) {
        leave("left before " + order.text);
      } else if (order.kind == Order::Kind::kStop) {
        stop();  // At once, to cut an evaluation short.
      } else {
        due_.push_back(order);
      }
    }
  }

  // ---- A console's orders

  void carry_out_next() {
    messages::Obeyed obeyed{.order = std::move(due_.front())};
    due_.pop_front();
    carry_out(obeyed.order, obeyed);
    tell_of(std::move(obeyed));
  }

  void carry_out(const Order& order, messages::Obeyed& obeyed) {
    switch (order.kind) {
      case Order::Kind::kSaveNow:
        if (trainer_.step() == 0) {
          obeyed.problem = "the run has not taken a step yet";
          return;
        }
        offered_step_.reset();  // That save may have failed, or its checkpoint be gone.
        save_ordered_ = true;
        obeyed.save = save_count_ + 1;
        return;
      case Order::Kind::kPolicy:
        return trainer_.amend(training::values_from_lines(order.text));
      case Order::Kind::kRate:
        old_rates_.clear();
        return trainer_.amend(training::rescaled_rates(
            settings_.optimizer,
            std::get<double>(training::values_from_lines(order.text).at("optimizer.lr"))));
      case Order::Kind::kEvaluate:
        if (!score_ && !interruption_) evaluate();
        if (paused_) restart_step_clock();
        obeyed.score = score_;
        if (!score_) obeyed.problem = "the job is ending, and cut the evaluation short";
        return;
      case Order::Kind::kDump:
        forensics_.order_dump(order.text);
        if (interruption_ || is_at_last_step()) obeyed.problem = kNoFurtherStep;
        return;
      default:
        // Or the pause would be journalled, and hold up the job that continues the run.
        if (order.kind == Order::Kind::kPause && is_at_last_step()) obeyed.problem = kNoFurtherStep;
        paused_ = order.kind == Order::Kind::kPause;
    }
  }

  [[nodiscard]] bool is_at_last_step() const {
    return trainer_.step() >= training::last_step(settings_.train) || is_out_of_patience();
  }

  [[nodiscard]] bool is_out_of_patience() const {
    return training::is_out_of_patience(best_, settings_.train);
  }

  /// Each at the step at which it first took effect, so that the run ends on the same bits.
  void repeat_old_orders() {
    while (!old_dumps_.empty() && old_dumps_.begin()->first <= trainer_.step()) {
      forensics_.order_dump(old_dumps_.extract(old_dumps_.begin()).mapped());
    }
    while (!old_rates_.empty() && old_rates_.begin()->first <= trainer_.step()) {
      trainer_.amend(old_rates_.extract(old_rates_.begin()).mapped());
      tell_of({.order = {.kind = Order::Kind::kRate}});
    }
  }

  void tell_of(messages::Obeyed obeyed) {
    obeyed.step = trainer_.step();
    obeyed.settings = settings_;
    report();
    tell_coordinator(std::move(obeyed));
  }

  /// Outranks a signal, whose exit code would have the job queued again.
  void stop() {
    if (interruption_ && interruption_->code != ExitCode::kPreempted) return;
    interruption_ = {ExitCode::kSuccess, "stopped by the console"};
  }

  void leave(const std::string& reason) {
    if (!interruption_) interruption_ = {ExitCode::kPreempted, reason};
  }

  // ---- Saving

  [[nodiscard]] bool save_is_scheduled() const {
    return training::saves_after(trainer_.step(), score_.has_value(), settings_.checkpoint);
  }

  /// Does nothing for a state that has been offered before, or that is not finite on all ranks.
  void save() {
    if (trainer_.step() == offered_step_ || !state_is_finite_) return;
    const Clock::time_point start = Clock::now();
    if (trainer_.poll({}).non_finite_state > 0) return reject_state(trainer_.step());
    offer_snapshot();
    save_wait_ += Clock::now() - start;
  }

  void offer_snapshot() {
    messages::Snapshot snapshot{.save = ++save_count_,
                                .shard = trainer_.model().describe_shard(),
                                .progress = std::make_shared<checkpoint::SaveProgress>()};
    snapshot.shard.run = settings_.run.dir;
    snapshot.shard.patience = training::patience(settings_);
    // The save before this one may still be in flight, but none before that.
    saves_.erase(save_count_ - 2);
    saves_[save_count_] = snapshot.progress;
    self_->send(setup_.writer, std::move(snapshot));

    report();
    if (setup_.coordinator) {
      tell_coordinator(messages::SaveRequest{save_count_, metadata(), !step_was_finite_});
    }
    offered_step_ = trainer_.step();
    save_ordered_ = false;
    state_is_held_ = true;
  }

  [[nodiscard]] checkpoint::Metadata metadata() const {
    checkpoint::Metadata metadata = trainer_.metadata();
    metadata.score = score_;
    metadata.metric = settings_.train.metric;
    metadata.best = best_;
    return metadata;
  }

  /// All ranks wait for the slowest here, where a signal still gets through and no GPU collective
  /// can time out.
  void wait_until_state_is_free() {
    while (state_is_held_) {
      enter(Phase::kWaitingForSave);
      const Clock::time_point start = Clock::now();
      const bool held_here = !saves_.at(save_count_)->wait_for_release(kTimeBetweenPolls);
      Ballot vote = ballot();
      vote.state_held = held_here ? 1 : 0;
      const Ballot tally = trainer_.poll(vote);
      heed(tally);
      state_is_held_ = tally.state_held > 0;
      save_wait_ += Clock::now() - start;
    }
    enter(Phase::kTraining);
  }

  // ---- Messages

  caf::behavior make_handlers() {
    return {
        [this](const Order& order) { orders_.push_back(order); },
        [this](messages::AbandonSave abandon) {
          if (saves_.contains(abandon.save)) saves_.at(abandon.save)->cancel();
        },
        [this](messages::SaveAgain) { offer_snapshot(); },
        [this](messages::Dismissal dismissal) { dismissal_ = dismissal.code; },
    };
  }

  training::ForensicsOutlets make_outlets() {
    return {.warn =
                [this](std::string text) {
                  self_->send(setup_.announcer,
                              messages::Notice{messages::Notice::Level::kWarning, std::move(text)});
                },
            .write =
                [this](std::shared_ptr<const diagnostics::Dump> dump) {
                  self_->send(setup_.collector, messages::WriteDump{std::move(dump)});
                }};
  }

  void enter(Phase phase) { setup_.vitals.enter(phase, trainer_.step()); }

  void report() {
    if (reports_.records.empty()) return;
    if (const auto use = setup_.run.backend->memory_use()) setup_.vitals.hold_on_device(use->held);
    tell_coordinator(std::exchange(reports_, {}));
    last_report_ = Clock::now();
  }

  template <class Message>
  void tell_coordinator(Message message) {
    if (setup_.coordinator) self_->send(setup_.coordinator, std::move(message));
  }

  caf::scoped_actor& self_;
  const WorkerSetup& setup_;
  training::Trainer& trainer_;
  const training::Settings& settings_;
  caf::behavior handlers_ = make_handlers();
  training::Forensics forensics_{trainer_, *setup_.run.backend, make_outlets()};

  // The same on all ranks, as only tallies and the step change them.
  std::optional<Ending> interruption_;
  std::optional<Score> score_;
  std::optional<checkpoint::BestSoFar> best_;
  bool state_is_finite_ = true;
  bool step_was_finite_ = true;
  bool save_ordered_ = false;
  bool state_is_held_ = false;
  std::optional<std::int64_t> offered_step_;
  messages::SaveNumber save_count_ = 0;
  bool paused_;
  /// The rates that were ordered in a job which died before it had saved their steps.
  std::map<std::int64_t, training::Values> old_rates_;
  /// Likewise the dumps, and those of a step that no job has taken.
  std::multimap<std::int64_t, std::string> old_dumps_;
  /// A console's orders, until the step ends.
  std::deque<Order> due_;

  /// On rank 0, until they are shared.
  messages::Orders orders_;
  std::map<messages::SaveNumber, std::shared_ptr<checkpoint::SaveProgress>> saves_;
  std::optional<ExitCode> dismissal_;
  messages::StepReports reports_;
  Milliseconds save_wait_{};
  Clock::time_point last_report_;
  Clock::time_point last_step_end_ = Clock::now();
};

}  // namespace

ExitCode run_worker(caf::scoped_actor& self, const WorkerSetup& setup) {
  return Worker(self, setup).run();
}

}  // namespace troupe::actors
