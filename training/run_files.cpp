#include "training/run_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "checkpoint/names.h"
#include "diagnostics/log.h"

namespace troupe::training {
namespace {

using diagnostics::log;

/// RUN/logs/attempt-N, for the lowest N that has no log yet.
std::string new_attempt_stem(FileSystem& fs, const Path& dir) {
  make_directories(fs, dir / "logs");
  const std::vector<std::string> taken = fs.list(dir / "logs");
  for (int number = 1;; ++number) {
    const std::string stem = fmt::format("attempt-{:04}", number);
    if (!std::ranges::binary_search(taken, stem + ".log")) return (dir / "logs" / stem).string();
  }
}

/// Whether troupe wrote `text`, perhaps in a version that had somewhat fewer settings.
bool is_resolved_settings(const std::string& text) {
  std::string resolved;
  try {
    resolved = to_toml(from_toml(text, std::string(checkpoint::kSettingsFile)));
  } catch (const InputError&) {
    return false;
  }
  std::istringstream lines(text);
  std::size_t place = 0;
  for (std::string line; place != std::string::npos && std::getline(lines, line);) {
    place = resolved.find(line + '\n', place);
  }
  return place != std::string::npos && 3 * text.size() > resolved.size();
}

void publish_settings(Run& run, const std::string& attempt) {
  const Settings& settings = run.trainer->settings();
  const Path file = Path(settings.run.dir) / checkpoint::kSettingsFile;
  if (exists(run.fs, file)) {
    if (const std::string old = read_file(run.fs, file); !is_resolved_settings(old)) {
      const std::string copy = attempt + ".replaced-config.toml";
      replace_file(run.fs, copy, old);
      log().warning(fmt::format("{} now holds the resolved settings; what it held is in {}",
                                file.string(), copy));
    }
  }
  run.folder->publish(file.filename(), to_toml(settings));
}

void open_metrics(Run& run, const std::string& attempt) {
  const Path file = Path(run.trainer->settings().run.dir) / diagnostics::kMetricsFileName;
  std::string metrics = exists(run.fs, file) ? read_file(run.fs, file) : "";
  const std::string undone =
      diagnostics::rewind_metrics(metrics, run.saved_step.value_or(0), run.score);
  if (!undone.empty()) replace_file(run.fs, attempt + ".undone-metrics.jsonl", undone);
  // Always a new file: a job that was presumed dead may still have the old one open.
  run.folder->publish(diagnostics::kMetricsFileName, metrics);
  run.metrics = std::make_unique<diagnostics::MetricsFile>(run.fs, file);
}

void open_events(Run& run) {
  const Path file = diagnostics::begin_events(
      run.fs, run.trainer->settings().run.dir, run.saved_step.value_or(0), run.score,
      [&](const std::string& name, std::string_view events) { run.folder->publish(name, events); });
  run.events = std::make_unique<diagnostics::EventFile>(run.fs, file);
}

}  // namespace

void begin_attempt(Run& run, const Values& given, const Damage& damage) {
  const Path dir = run.trainer->settings().run.dir;
  const std::string attempt = new_attempt_stem(run.fs, dir);
  log().copy_to(run.fs.open_to_append(attempt + ".log"));
  for (const auto& [step, problem] : damage) run.folder->set_aside(step, problem);
  add_to_journal(run.fs, dir, launch_entry(given, run.trainer->settings(), run.trainer->step()));
  // A policy that was left while this job was starting is newer than its launch, which must not
  // overrule it.
  for (const JournalEntry& entry :
       parse_journal(read_journal(run.fs, dir, run.orders.last_entry()))) {
    if (entry.event == "policy") add_to_journal(run.fs, dir, entry);
  }
  publish_settings(run, attempt);
  open_metrics(run, attempt);
  open_events(run);
}

}  // namespace troupe::training
