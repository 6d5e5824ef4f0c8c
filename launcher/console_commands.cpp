// The console's commands that give orders or deal with checkpoints.
#include <fmt/format.h>

#include "checkpoint/catalog.h"
#include "diagnostics/score_text.h"
#include "launcher/ckpt.h"
#include "launcher/console.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::launcher::console {
namespace {

namespace ck = checkpoint;
using messages::Answer;
using messages::Order;
using Kind = Order::Kind;

FileSystem& disk() { return local_file_system(); }

Answer unless_failed(Answer answer) {
  if (answer.outcome == Answer::Outcome::kDone) return answer;
  if (answer.outcome == Answer::Outcome::kRefused) throw InputError(answer.problem);
  throw Error(answer.problem);
}

messages::Status live_status(ConsoleSession& session) {
  messages::Status status = session.status();
  if (!session.is_live()) throw Error("this needs a running job, and " + session.absence());
  return status;
}

Answer order_now(ConsoleSession& session, Kind kind, const std::string& text = {}) {
  live_status(session);
  return unless_failed(session.order(Order{.kind = kind, .text = text}));
}

/// Call it after a status. Returns nothing if no job took the order, which is then in the journal.
std::optional<Answer> order_or_leave(ConsoleSession& session, Kind kind,
                                     const training::JournalEntry& entry) {
  if (session.is_live()) {
    Answer answer = session.order(Order{.kind = kind, .text = training::to_lines(entry.values)});
    if (answer.outcome != Answer::Outcome::kTooLate) return unless_failed(std::move(answer));
  }
  session.journal(entry);
  return std::nullopt;
}

void add_outcome(const std::optional<Answer>& answer, const std::string& done, Report& report) {
  report.json["left_for_job"] = !answer;
  if (answer) report.json["step"] = answer->step;
  report.lines.push_back(answer ? fmt::format("{} after step {}", done, answer->step)
                                : "no job took the order, so it is left for the job to pick up");
}

Report report_of(const std::optional<Answer>& answer, const std::string& done) {
  Report report;
  add_outcome(answer, done, report);
  return report;
}

/// Takes a step, "best", "latest", or a folder as `ls` prints it.
Path checkpoint_named(const ConsoleSession& session, std::string name) {
  const std::string run = session.run();
  if (name == "latest") return ck::locate(disk(), run).folder;
  for (const std::int64_t step : ck::list_steps(disk(), run)) {
    Path folder = ck::checkpoint_folder(run, step);
    if (name.ends_with('/')) name.pop_back();
    if (name == folder.string() || name == folder.filename().string()) return folder;
  }
  return ck::locate(disk(), run + "@" + name).folder;
}

training::Values read_policy(const std::vector<std::string>& assignments) {
  std::string lines;
  for (const std::string& word : assignments) {
    const bool has_section = word.find('.') < word.find('=') || word.find('=') == std::string::npos;
    lines += fmt::format("{}{}\n", has_section ? "" : "checkpoint.", word);
  }
  return training::values_from_lines(lines);
}

Report describe_policy(const training::Settings& settings) {
  Report report;
  for (const std::string& name : training::policy_names()) {
    const std::string value = training::to_toml(training::find_setting(name).field.get(settings));
    report.json["policy"][key_of(name)] = Json::parse(value);
    report.lines.push_back(fmt::format("{}={}", key_of(name), value));
  }
  return report;
}

void add_removals(const ck::RetentionPlan& plan, bool are_made, Report& report) {
  const std::string key = are_made ? "removed" : "would_remove";
  const char* verb = are_made ? "removed" : "would remove";
  report.json[key] = plan.remove;
  report.json[key + "_train_ds"] = plan.remove_data_state;
  for (const std::int64_t step : plan.remove) {
    report.lines.push_back(fmt::format("{} checkpoint_{}", verb, step));
  }
  for (const std::int64_t step : plan.remove_data_state) {
    report.lines.push_back(fmt::format("{} the train_ds files of checkpoint_{}", verb, step));
  }
  if (plan.remove.empty() && plan.remove_data_state.empty()) {
    report.lines.push_back(fmt::format("{} nothing", verb));
  }
}

/// `text` is a rate, or a factor as in "x0.5".
double read_peak(const std::string& text, double present) {
  const training::Domain positive{
      .kind = training::Domain::Kind::kNumber, .max = 1e6, .excludes_min = true};
  if (!text.starts_with('x')) return std::get<double>(positive.parse(text));
  return present * std::get<double>(positive.parse(text.substr(1)));
}

}  // namespace

Report list(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  session.status();
  const auto policy = training::retention_policy(session.settings());
  Report report = list_checkpoints(session.run());
  const auto reasons = ck::reasons_to_keep(ck::list_saved(disk(), session.run()), policy);
  auto line = report.lines.begin();
  for (Json& item : report.json["checkpoints"]) {
    if (const auto found = reasons.find(item.value<std::int64_t>("step", -1));
        found != reasons.end()) {
      item["kept_by"] = found->second;
      *line += found->second.empty() ? "  (goes after the next save)"
                                     : fmt::format("  (kept: {})", fmt::join(found->second, ", "));
    }
    ++line;
  }
  return report;
}

Report save(ConsoleSession& session, const ConsoleArguments& arguments) {
  const std::string pin = arguments.text == "" ? "1" : arguments.text.value_or("");
  const Answer answer = order_now(session, Kind::kSaveNow, pin);
  const std::string folder = ck::checkpoint_folder(session.run(), answer.step);
  return {{{"step", answer.step}, {"path", folder}, {"pinned", !pin.empty()}},
          {(pin.empty() ? "saved " : "saved and pinned ") + folder}};
}

Report pin(ConsoleSession& session, const ConsoleArguments& arguments) {
  const Path folder = checkpoint_named(session, arguments.target);
  Report report = pin_checkpoint(folder, arguments.text.value_or("1"));
  session.journal({.event = "pin", .remark = folder.filename()});
  return report;
}

Report unpin(ConsoleSession& session, const ConsoleArguments& arguments) {
  const Path folder = checkpoint_named(session, arguments.target);
  Report report = unpin_checkpoint(folder);
  session.journal({.event = "unpin", .remark = folder.filename()});
  return report;
}

Report remove(ConsoleSession& session, const ConsoleArguments& arguments) {
  const Path folder = checkpoint_named(session, arguments.target);
  const std::optional<std::int64_t> newest = session.status().saved_step;
  Report report = remove_checkpoint(folder);
  if (report.json["pinned"] == true) throw Error(report.lines.front());
  if (session.is_live() && newest && folder == ck::checkpoint_folder(session.run(), *newest)) {
    const std::vector<std::int64_t> left = ck::list_steps(disk(), session.run());
    session.order(messages::CheckpointRemoved{
        *newest, left.empty() ? std::nullopt : std::optional(left.back())});
  }
  session.journal({.event = "rm", .remark = folder.filename()});
  return report;
}

Report policy(ConsoleSession& session, const ConsoleArguments& arguments) {
  const training::Values values = read_policy(arguments.assignments);
  session.status();
  const training::Settings settings = training::with_policy(session.settings(), values);
  Report report = describe_policy(settings);
  if (values.empty() && !arguments.dry_run) return report;

  std::optional<Answer> answer;
  if (!arguments.dry_run) {
    answer = order_or_leave(session, Kind::kPolicy, {.event = "policy", .values = values});
    add_outcome(answer, "the policy holds", report);
  }
  add_removals(answer ? ck::RetentionPlan{answer->removed, answer->removed_data_state}
                      : ck::plan_retention(ck::list_saved(disk(), session.run()),
                                           training::retention_policy(settings)),
               answer.has_value(), report);
  return report;
}

Report rate(ConsoleSession& session, const ConsoleArguments& arguments) {
  const bool changes = !arguments.target.empty();
  const messages::Status status = changes ? live_status(session) : session.status();
  training::Settings settings = session.settings();
  if (settings.model.name.empty()) throw Error("the run has no rate before its first launch");
  std::int64_t step = status.step;
  if (changes) {
    const double peak = read_peak(arguments.target, settings.optimizer.lr);
    step = order_now(session, Kind::kRate, training::to_lines({{"optimizer.lr", peak}})).step;
    training::assign(settings, training::rescaled_rates(settings.optimizer, peak));
  }
  const double next = compute::learning_rate(training::schedule(settings), step + 1);
  const training::OptimizerSettings& optimizer = settings.optimizer;
  return {{{"step", step}, {"next_lr", next}, {"lr", optimizer.lr}, {"min_lr", optimizer.min_lr}},
          {fmt::format("step {} has the rate {:g}; optimizer.lr={:g} optimizer.min_lr={:g}",
                       step + 1, next, optimizer.lr, optimizer.min_lr)}};
}

Report evaluate(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  const Answer answer = order_now(session, Kind::kEvaluate);
  if (!answer.score) throw Error("the job gave no score");
  Report report{{{"step", answer.step}, {"tokens", answer.score->tokens}},
                {fmt::format("step {}  {}", answer.step, diagnostics::describe(*answer.score))}};
  report.json.update(json_score(answer.score, ""));
  return report;
}

Report dump(ConsoleSession& session, const ConsoleArguments& arguments) {
  const std::int64_t step = order_now(session, Kind::kDump, arguments.target).step + 1;
  const std::string root = session.run() / "dumps" / fmt::format("step_{}", step);
  return {{{"step", step}, {"path", root}},
          {fmt::format("step {} will be dumped to {}", step, root)}};
}

Report pause(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  return report_of(order_now(session, Kind::kPause), "paused");
}

Report resume(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  if (session.status().state == "stopping") throw Error("the job is already ending");
  return report_of(order_or_leave(session, Kind::kResume, {.event = "resume"}), "resumed");
}

Report stop(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  session.status();
  return report_of(order_or_leave(session, Kind::kStop, {.event = "stop"}), "saved and stopped");
}

}  // namespace troupe::launcher::console
