// The console's `status` and `watch`.
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <thread>

#include "diagnostics/progress.h"
#include "diagnostics/score_text.h"
#include "launcher/console.h"
#include "training/milestones.h"

namespace troupe::launcher::console {
namespace {

using messages::Status;

constexpr int kCurveRows = 12;
constexpr int kLabelColumns = 10;

Json json_or_null(std::optional<double> value) { return value ? json_number(*value) : Json(); }

void add_progress(const Status& status, const training::Settings& settings, Report& report) {
  const std::int64_t steps_left = training::last_step(settings.train) - status.step;
  const double rate =
      compute::learning_rate(training::schedule(settings), std::max<std::int64_t>(status.step, 1));
  std::optional<double> seconds_left;
  if (status.step_seconds) seconds_left = *status.step_seconds * static_cast<double>(steps_left);
  report.json.update({{"steps", settings.train.steps},
                      {"loss", json_or_null(status.loss)},
                      {"lr", rate},
                      {"tokens_per_s", json_or_null(status.tokens_per_s)},
                      {"seconds_left", json_or_null(seconds_left)}});
  report.json.update(json_score(status.score, diagnostics::kEvalPrefix));

  std::string line = fmt::format("{}  step {}/{}", status.state, status.step, settings.train.steps);
  if (status.loss) line += fmt::format("  loss {:.4f}", *status.loss);
  line += fmt::format("  lr {:.3g}", rate);
  if (status.tokens_per_s && seconds_left) {
    line +=
        fmt::format("  {} tokens/s  {} left", fmt::group_digits(std::llround(*status.tokens_per_s)),
                    diagnostics::format_duration(*seconds_left));
  }
  report.lines.push_back(line);
  if (status.score) report.lines.push_back(diagnostics::describe(*status.score));
}

void add_saves(const Status& status, Report& report) {
  report.json["saved_step"] = status.saved_step ? Json(*status.saved_step) : Json();
  report.json["save"] = Json();
  std::string line = status.saved_step ? fmt::format("step {} is saved", *status.saved_step)
                                       : "no step is saved yet";
  if (status.saving_step) {
    report.json["save"] = {{"step", *status.saving_step}, {"seconds", status.saving_seconds}};
    line +=
        fmt::format("; saving step {} for {:.1f} s", *status.saving_step, status.saving_seconds);
  }
  report.lines.push_back(line);
}

void add_ranks(const Status& status, Report& report) {
  for (const auto& [host, device, beat, slowdown] : status.ranks) {
    report.json["ranks"].push_back(
        {{"rank", beat.rank},
         {"host", host},
         {"device", device},
         {"phase", messages::describe(beat.phase)},
         {"step", beat.step},
         {"step_ms", beat.step_ms},
         {"work_ms", beat.work_ms},
         {"slow", slowdown.has_value()},
         {"peak_host_bytes", beat.peak_bytes},
         {"device_bytes", beat.device_bytes > 0 ? Json(beat.device_bytes) : Json()}});
    std::string memory = size_text(beat.peak_bytes);
    if (beat.device_bytes > 0) {
      memory = fmt::format("{} on it, {} on the host", size_text(beat.device_bytes), memory);
    }
    const std::string pace =
        beat.step_ms > 0 ? fmt::format("{:.1f} ms a step  ", beat.step_ms) : "";
    report.lines.push_back(fmt::format(
        "rank {} on {}  {}  {}  {}{}{}", beat.rank, host, device, memory, pace,
        messages::describe(beat.phase),
        slowdown ? fmt::format("  SLOW: works {:.1f}x as long as the rest", *slowdown) : ""));
  }
}

void add_absence(const ConsoleSession& session, Report& report) {
  const training::StandingOrders orders = session.standing_orders();
  report.json.update({{"reason", session.absence()},
                      {"will_stop", orders.stop()},
                      {"will_pause", orders.pause()}});
  if (const auto& ending = orders.ending(); ending && report.json["state"] == "failed") {
    report.json["exit_code"] = ending->exit_code;
  }
  report.lines.push_back(session.absence());
  if (!orders.stop() && !orders.pause()) return;
  report.lines.push_back(fmt::format("a {} is waiting for the job; `resume` takes it back",
                                     orders.stop() ? "stop" : "pause"));
}

Report describe(const ConsoleSession& session, const Status& status) {
  Report report{{{"state", status.state}, {"step", status.step}, {"ranks", Json::array()}}};
  session.is_live() ? add_progress(status, session.settings(), report)
                    : add_absence(session, report);
  add_saves(status, report);
  add_ranks(status, report);
  return report;
}

/// The mean of each column's finite points. A column with none is left out.
std::map<std::size_t, double> columns_of(const std::vector<double>& points, std::size_t width) {
  std::map<std::size_t, double> means;
  std::vector<int> counts(width);
  for (std::size_t index = 0; index < points.size(); ++index) {
    if (!std::isfinite(points[index])) continue;
    const std::size_t column = index * width / points.size();
    means[column] += (points[index] - means[column]) / ++counts[column];
  }
  return means;
}

std::vector<std::string> draw_curve(const Status& status, int screen_columns) {
  const std::size_t width = std::max(screen_columns - kLabelColumns - 2, 20);
  const std::map<std::size_t, double> means = columns_of(status.curve.points, width);
  if (means.empty()) return {};
  const auto [lowest, highest] = std::ranges::minmax(std::views::values(means));
  const double row_height = (highest - lowest) / (kCurveRows - 1);

  std::vector<std::string> rows;
  rows.reserve(kCurveRows + 1);
  for (int row = 0; row < kCurveRows; ++row) {
    rows.push_back(
        fmt::format("{:{}.3f} |{:{}}", highest - row * row_height, kLabelColumns - 2, "", width));
  }
  for (const auto& [column, loss] : means) {
    const std::int64_t row = row_height > 0 ? std::lround((highest - loss) / row_height) : 0;
    rows[row][rows[row].size() - width + column] = '*';
  }
  const std::string first = fmt::format("step {}", status.curve.first_step);
  rows.push_back(
      fmt::format("{:{}}{}{:>{}}", "", kLabelColumns, first, status.step, width - first.size()));
  return rows;
}

void show_with_curve(Report report, const Status& status) {
  winsize screen{};
  const bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0;
  if (screen.ws_col == 0) screen = {.ws_row = 24, .ws_col = 80};
  const std::vector<std::string> curve = draw_curve(status, screen.ws_col);
  report.lines.insert(report.lines.begin() + 2, curve.begin(), curve.end());
  if (is_terminal) {
    // Ranks that do not fit would push the rest off the screen.
    report.lines.resize(std::min<std::size_t>(report.lines.size(), std::max(screen.ws_row - 1, 2)));
    fmt::print("\x1b[H\x1b[2J");
  }
  print_report(report, false);
}

/// Returns false on Ctrl-C.
bool rest(std::chrono::duration<double> time) {
  const std::chrono::duration<double> nap(0.25);
  for (; time.count() > 0; time -= nap) {
    std::this_thread::sleep_for(std::min(time, nap));
    if (was_interrupted()) return false;
  }
  return true;
}

}  // namespace

Report status(ConsoleSession& session, const ConsoleArguments& /*arguments*/) {
  return describe(session, session.status());
}

ExitCode watch(ConsoleSession& session, const ConsoleArguments& arguments) {
  if (!std::isfinite(arguments.every) || arguments.every < 0.1 || arguments.count < 0) {
    throw InputError("--every takes 0.1 seconds or more, and --count 0 or more");
  }
  catch_interrupts();
  for (std::int64_t shown = 1;; ++shown) {
    const Status status = session.status();
    if (arguments.json) {
      print_report(describe(session, status), true);
    } else {
      show_with_curve(describe(session, status), status);
    }
    const bool is_over =
        status.state == "finished" || status.state == "stopped" || status.state == "failed";
    if (is_over || shown == arguments.count ||
        !rest(std::chrono::duration<double>(arguments.every))) {
      return ExitCode::kSuccess;
    }
  }
}

}  // namespace troupe::launcher::console
