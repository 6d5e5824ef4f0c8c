#include "actors/console_desk.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "core/error.h"

namespace troupe::actors {
namespace {

using messages::Order;
using Kind = Order::Kind;
using Outcome = messages::Answer::Outcome;

constexpr std::size_t kMostErrands = 64;
constexpr std::int64_t kMostPoints = 512;

/// Empty for the orders that only the coordinator gives.
std::string command_of(Kind kind) {
  static const std::map<Kind, std::string> commands = {
      {Kind::kSaveNow, "save"},  {Kind::kPolicy, "policy"}, {Kind::kRate, "lr"},
      {Kind::kEvaluate, "eval"}, {Kind::kDump, "dump"},     {Kind::kPause, "pause"},
      {Kind::kResume, "resume"}, {Kind::kStop, "stop"}};
  return commands.contains(kind) ? commands.at(kind) : "";
}

/// These need no step, and should hold even if the job dies before its step ends.
bool is_recorded_at_once(Kind kind) { return kind == Kind::kPolicy || kind == Kind::kStop; }

void fail(messages::Answer& answer, Outcome outcome, std::string problem) {
  answer.outcome = outcome;
  answer.problem = std::move(problem);
}

}  // namespace

ConsoleDesk::ConsoleDesk(training::Settings settings, std::int64_t step,
                         const training::StandingOrders& standing, DeskOutlets outlets)
    : settings_(std::move(settings)),
      outlets_(std::move(outlets)),
      paused_(standing.pause()),
      stop_ordered_(standing.stop()),
      progress_{.step = step, .curve = {.first_step = step + 1}} {}

messages::Status ConsoleDesk::status() const {
  messages::Status status = progress_;
  status.state = paused_ ? "paused" : "running";
  if (ending_ || stop_ordered_) status.state = "stopping";
  status.settings = training::to_toml(settings_);
  return status;
}

void ConsoleDesk::observe(std::span<const diagnostics::StepRecord> records) {
  for (const diagnostics::StepRecord& record : records) {
    pace_.add(record.step_ms / 1000);
    progress_.step = record.step;
    progress_.loss = record.loss;
    if (record.score) progress_.score = record.score;
    progress_.step_seconds = pace_.step_seconds();
    progress_.tokens_per_s = static_cast<double>(record.tokens) / pace_.step_seconds();
    plot(record);
  }
}

void ConsoleDesk::plot(const diagnostics::StepRecord& record) {
  auto& [first_step, stride, points] = progress_.curve;
  const std::int64_t earlier_steps = record.step - first_step;
  if (earlier_steps == kMostPoints * stride) {
    for (std::size_t index = 0; index < points.size() / 2; ++index) {
      points[index] = (points[2 * index] + points[2 * index + 1]) / 2;
    }
    points.resize(points.size() / 2);
    stride *= 2;
  }
  const std::int64_t count = earlier_steps % stride + 1;
  if (count == 1) points.push_back(record.loss);
  if (!std::isfinite(record.loss)) return;  // A step that was skipped.
  double& mean = points.back();
  mean =
      std::isfinite(mean) ? mean + (record.loss - mean) / static_cast<double>(count) : record.loss;
}

void ConsoleDesk::take(PeerId console, const Order& order) {
  try {
    check(order);
  } catch (const InputError& error) {
    return outlets_.answer(console, {Outcome::kRefused, error.what()});
  }
  if (ending_) return outlets_.answer(console, {Outcome::kTooLate, "the job is ending"});
  if (errands_.size() >= kMostErrands) {
    return outlets_.answer(console, {Outcome::kFailed, "too many orders are waiting; try again"});
  }
  const std::int64_t number = outlets_.order(order);
  errands_[number] = {.console = console, .order = order};
  if (order.kind == Kind::kStop) stop_ordered_ = true;
  if (is_recorded_at_once(order.kind)) record(number, order, progress_.step);
}

void ConsoleDesk::check(const Order& order) const {
  if (command_of(order.kind).empty()) throw InputError("the job knows no such order");
  if (order.kind == Kind::kEvaluate && !training::has_held_out_data(settings_)) {
    throw InputError("the run has neither data.eval nor data.eval_fraction");
  }
  if (order.kind == Kind::kPolicy) {
    training::with_policy(settings_, training::values_from_lines(order.text));
  }
  if (order.kind == Kind::kRate &&
      !training::values_from_lines(order.text).contains("optimizer.lr")) {
    throw InputError("the order names no rate");
  }
}

void ConsoleDesk::take_left(const training::JournalEntry& entry) {
  for (const Kind kind : {Kind::kPolicy, Kind::kStop, Kind::kResume}) {
    if (ending_ || entry.event != command_of(kind)) continue;
    outlets_.order({.kind = kind, .text = training::to_lines(entry.values)});
    if (kind == Kind::kStop) stop_ordered_ = true;
  }
}

void ConsoleDesk::obeyed(const messages::Obeyed& obeyed) {
  const Order& order = obeyed.order;
  std::string news = fmt::format("console: {} after step {}", command_of(order.kind), obeyed.step);
  for (const auto& change : training::compare(settings_, obeyed.settings)) {
    news += "; " + change.description;
  }
  if (obeyed.problem.empty()) outlets_.announce(std::move(news));
  settings_ = obeyed.settings;
  if (order.kind == Kind::kPause || order.kind == Kind::kResume) {
    paused_ = order.kind == Kind::kPause;
  }
  if (obeyed.score) progress_.score = obeyed.score;

  const auto found = errands_.find(order.number);
  if (found == errands_.end()) return;
  Errand& errand = found->second;
  errand.is_obeyed = true;
  errand.answer.step = obeyed.step;
  errand.answer.score = obeyed.score;
  errand.save = obeyed.save;
  if (!obeyed.problem.empty()) {
    fail(errand.answer, Outcome::kFailed, obeyed.problem);
    errand.is_recorded = true;
  } else if (!is_recorded_at_once(order.kind)) {
    record(order.number, order, obeyed.step);
  }
  answer_finished();
}

void ConsoleDesk::record(std::int64_t number, const Order& order, std::int64_t step) {
  training::JournalEntry entry{.event = command_of(order.kind), .step = step};
  if (order.kind == Kind::kPolicy) {
    entry.values = training::values_from_lines(order.text);
  } else if (order.kind == Kind::kRate) {
    entry.values = {{"optimizer.lr", settings_.optimizer.lr},
                    {"optimizer.min_lr", settings_.optimizer.min_lr}};
  } else if (order.kind == Kind::kDump) {
    entry.text = order.text;
  } else {
    entry.remark = order.text;
  }
  outlets_.record(number, std::move(entry));
}

void ConsoleDesk::recorded(std::int64_t order, const messages::Recorded& recorded) {
  const auto found = errands_.find(order);
  if (found == errands_.end()) return;
  Errand& errand = found->second;
  errand.is_recorded = true;
  errand.answer.removed = recorded.removed.remove;
  errand.answer.removed_data_state = recorded.removed.remove_data_state;
  if (!recorded.problem.empty() && errand.answer.outcome == Outcome::kDone) {
    fail(errand.answer, Outcome::kFailed,
         "this job obeys, but a later one will not know of the order: " + recorded.problem);
  }
  answer_finished();
}

std::optional<std::string> ConsoleDesk::pin_for(messages::SaveNumber save) const {
  std::optional<std::string> pin;
  for (const auto& [number, errand] : errands_) {
    if (!errand.save || *errand.save > save || errand.order.text.empty()) continue;
    pin = pin ? *pin + "\n" + errand.order.text : errand.order.text;
  }
  return pin;
}

void ConsoleDesk::save_ended(const checkpoint::SaveAttempt& attempt, const std::string& problem) {
  for (auto& [number, errand] : errands_) {
    if (!errand.save || *errand.save > attempt.number) continue;
    errand.save.reset();
    errand.answer.step = attempt.step;
    if (problem.empty()) continue;
    fail(errand.answer, Outcome::kFailed,
         fmt::format("step {} was not saved: {}", attempt.step, problem));
  }
  answer_finished();
}

void ConsoleDesk::answer_finished() {
  std::erase_if(errands_, [this](const auto& item) {
    const Errand& errand = item.second;
    const bool is_finished =
        errand.is_obeyed && errand.is_recorded && !errand.save && errand.order.kind != Kind::kStop;
    if (is_finished) outlets_.answer(errand.console, errand.answer);
    return is_finished;
  });
}

void ConsoleDesk::close(ExitCode code, const std::string& reason) {
  const bool ends_well = code == ExitCode::kSuccess;
  if (stop_ordered_ && ends_well) outlets_.record(0, {.event = "stopped", .step = progress_.step});
  for (auto& [number, errand] : std::exchange(errands_, {})) {
    if (errand.order.kind == Kind::kStop) {
      errand.answer.step = progress_.step;
      if (!ends_well) fail(errand.answer, Outcome::kFailed, "the job ended otherwise: " + reason);
    } else if (!errand.is_obeyed || errand.save) {
      fail(errand.answer, Outcome::kTooLate, "the job has ended: " + reason);
    }
    outlets_.answer(errand.console, errand.answer);
  }
}

}  // namespace troupe::actors
