#include "training/journal.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <sstream>

#include "checkpoint/catalog.h"
#include "checkpoint/retry.h"
#include "core/error.h"
#include "core/suggest.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

constexpr const char* kFolder = "journal";
constexpr std::string_view kEntryPrefix = "entry-";
constexpr std::string_view kResolvedPrefix = "resolved.";
constexpr const char* kPeakRate = "optimizer.lr";
constexpr const char* kLeastRate = "optimizer.min_lr";

std::vector<std::string> steerable_names() {
  std::vector<std::string> names = policy_names();
  names.insert(names.end(), {kPeakRate, kLeastRate});
  return names;
}

std::pair<std::string, std::string> split_line(const std::string& line) {
  const std::size_t equals = line.find('=');
  if (equals == std::string::npos) throw InputError(fmt::format("{:?} is not KEY=VALUE", line));
  return {line.substr(0, equals), line.substr(equals + 1)};
}

void read_value(const std::string& name, const std::string& text, Values& values) {
  if (const auto names = steerable_names(); std::ranges::count(names, name) == 0) {
    throw InputError(unknown_name_message("key", name, policy_names()));
  }
  try {
    values[name] = find_setting(name).domain.parse(text);
  } catch (const InputError& error) {
    throw InputError(name + ": " + error.what());
  }
}

std::int64_t read_integer(const std::string& text) {
  return std::get<std::int64_t>(Domain{Domain::Kind::kInteger}.parse(text));
}

void read_field(const std::string& line, JournalEntry& entry) {
  const auto [name, text] = split_line(line);
  if (name == "event") {
    entry.event = text;
  } else if (name == "step") {
    entry.step = read_integer(text);
  } else if (name == "exit_code") {
    entry.exit_code = read_integer(text);
  } else if (name == "text") {
    entry.text = text;
  } else if (name.starts_with(kResolvedPrefix)) {
    read_value(name.substr(kResolvedPrefix.size()), text, entry.resolved);
  } else if (name != "time" && name != "remark") {
    read_value(name, text, entry.values);
  }
}

std::string to_text(const JournalEntry& entry) {
  std::string text =
      fmt::format("event={}\ntime={:%FT%TZ}\n", entry.event, fmt::gmtime(std::time(nullptr)));
  if (entry.step) text += fmt::format("step={}\n", *entry.step);
  if (!entry.remark.empty()) text += fmt::format("remark={:?}\n", entry.remark);
  if (entry.exit_code != 0) text += fmt::format("exit_code={}\n", entry.exit_code);
  if (std::optional<std::string> line = entry.text) {
    std::ranges::replace(*line, '\n', ' ');
    text += fmt::format("text={}\n", *line);
  }
  text += to_lines(entry.values);
  for (const auto& [name, value] : entry.resolved) {
    text += fmt::format("{}{}={}\n", kResolvedPrefix, name, to_toml(value));
  }
  return text;
}

Path entry_file(const Path& run, std::int64_t number) {
  return run / kFolder / fmt::format("{}{}", kEntryPrefix, number);
}

/// Rising.
std::vector<std::int64_t> entry_numbers(FileSystem& fs, const Path& run) {
  std::vector<std::int64_t> numbers;
  if (!has_journal(fs, run)) return numbers;
  for (const std::string& name : fs.list(run / kFolder)) {
    if (const auto number = checkpoint::number_after(kEntryPrefix, name)) {
      numbers.push_back(*number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

/// A link never replaces a file, so of two writers one moves on to the next number.
void link_as_next_entry(FileSystem& fs, const Path& run, const Path& draft) {
  const std::vector<std::int64_t> taken = entry_numbers(fs, run);
  for (std::int64_t number = taken.empty() ? 1 : taken.back() + 1;; ++number) {
    try {
      return fs.link(draft, entry_file(run, number));
    } catch (const IoError& error) {
      if (error.code() != std::errc::file_exists) throw;
    }
  }
}

bool holds(const Values& values, const std::string& name, const Value& value) {
  const auto found = values.find(name);
  return found != values.end() && found->second == value;
}

}  // namespace

const std::vector<std::string>& policy_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> found;
    for (const Setting& setting : settings_table()) {
      if (setting.section() == "checkpoint" && setting.on_resume == OnResume::kAccepted) {
        found.emplace_back(setting.name);
      }
    }
    return found;
  }();
  return names;
}

checkpoint::RetentionPolicy retention_policy(const Settings& settings) {
  const CheckpointSettings& policy = settings.checkpoint;
  return {.keep = policy.keep,
          .keep_best = policy.keep_best,
          .keep_every = policy.keep_every,
          .keep_dataset = policy.keep_dataset,
          .metric = settings.train.metric};
}

std::string to_lines(const Values& values) {
  std::string lines;
  for (const auto& [name, value] : values) lines += fmt::format("{}={}\n", name, to_toml(value));
  return lines;
}

Values values_from_lines(const std::string& lines) {
  Values values;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    const auto [name, text] = split_line(line);
    read_value(name, text, values);
  }
  return values;
}

Settings with_policy(Settings settings, const Values& policy) {
  if (policy.contains(kPeakRate) || policy.contains(kLeastRate)) {
    throw InputError("the learning rate is no part of the policy; `lr` changes it");
  }
  assign(settings, policy);
  // The data of a run that has yet to be launched is not known.
  if (!settings.data.train.empty() && settings.checkpoint.keep_best > 0 &&
      !has_held_out_data(settings)) {
    throw InputError("keep_best needs a run with data.eval or data.eval_fraction");
  }
  return settings;
}

Values rescaled_rates(const OptimizerSettings& optimizer, double peak) {
  const double share = optimizer.lr > 0 ? std::min(optimizer.min_lr / optimizer.lr, 1.0) : 0;
  return {{kPeakRate, peak}, {kLeastRate, share * peak}};
}

bool has_journal(FileSystem& fs, const Path& run) { return exists(fs, run / kFolder); }

void add_to_journal(FileSystem& fs, const Path& run, const JournalEntry& entry) {
  make_directories(fs, run / kFolder);
  const Path draft = run / kFolder / ("draft-" + unique_suffix());
  const auto discard_draft = [&] { checkpoint::try_to([&] { fs.remove(draft); }); };
  try {
    write_file(fs, draft, to_text(entry));
    link_as_next_entry(fs, run, draft);
  } catch (const IoError&) {
    discard_draft();
    throw;
  }
  discard_draft();
  fs.sync_directory(run / kFolder);
}

std::string read_journal(FileSystem& fs, const Path& run, std::int64_t after) {
  std::string journal;
  for (const std::int64_t number : entry_numbers(fs, run)) {
    if (number <= after) continue;
    const Path file = entry_file(run, number);
    const std::string text = fmt::format("{}{}\n{}\n", kEntryPrefix, number, read_file(fs, file));
    try {
      if (parse_journal(text).front().event.empty()) throw InputError("it names no event");
    } catch (const InputError& error) {
      throw InputError(fmt::format("{} is not a journal entry, so mend or remove it: {}",
                                   file.string(), error.what()));
    }
    journal += text;
  }
  return journal;
}

std::vector<JournalEntry> parse_journal(const std::string& text) {
  std::vector<JournalEntry> entries;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream >> std::ws, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (const auto number = checkpoint::number_after(kEntryPrefix, line)) {
      entries.push_back({.number = *number});
    } else {
      read_field(line, entries.at(entries.size() - 1));
    }
  }
  return entries;
}

JournalEntry launch_entry(const Values& given, const Settings& resolved, std::int64_t step) {
  JournalEntry entry{.event = "launch", .step = step};
  for (const std::string& name : steerable_names()) {
    if (given.contains(name)) entry.values[name] = given.at(name);
    entry.resolved[name] = find_setting(name).field.get(resolved);
  }
  return entry;
}

StandingOrders::StandingOrders(const std::vector<JournalEntry>& entries) {
  for (const JournalEntry& entry : entries) add(entry);
}

void StandingOrders::add(const JournalEntry& entry) {
  last_entry_ = entry.number;
  if (entry.event == "launch") {
    launch_with(entry.values);
    resolved_ = entry.resolved;
    ending_.reset();
  } else if (entry.event == "rewind") {
    rewind_to(entry.step.value_or(0));
  } else if (entry.event == "failed" || entry.event == "finished_early") {
    if (!ending_ || ending_->event == "requeued") ending_ = entry;
  } else if (entry.event == "requeued") {
    ending_ = entry;
  } else if (entry.event == "dump") {
    if (entry.step && entry.text) dumps_.emplace(*entry.step, *entry.text);
  } else if (entry.event == "pause") {
    pause_ = true;
  } else if (entry.event == "stop") {
    stop_ = true;
  } else if (entry.event == "resume" || entry.event == "stopped") {
    pause_ = stop_ = false;
    if (entry.event == "stopped") ending_ = entry;
  } else {
    // A rate shapes the weights, so it keeps its step. A policy holds wherever the job starts.
    const std::int64_t step = entry.event == "lr" ? entry.step.value_or(0) : 0;
    for (const auto& [name, value] : entry.values) changes_.push_back({step, name, value});
  }
}

/// An order that was given after `step` itself shaped only later steps.
void StandingOrders::rewind_to(std::int64_t step) {
  std::erase_if(changes_, [step](const Change& change) {
    return change.after_step >= step && (change.name == kPeakRate || change.name == kLeastRate);
  });
  dumps_.erase(dumps_.lower_bound(step), dumps_.end());
  ending_.reset();
}

std::vector<std::string> StandingOrders::launch_with(const Values& given) {
  std::vector<std::string> ended;
  for (const auto& [name, value] : given) {
    const bool is_new =
        resolved_.contains(name) && !holds(given_, name, value) && !holds(resolved_, name, value);
    given_[name] = value;
    const auto is_overruled = [&setting = name](const Change& change) {
      return change.name == setting || (setting == kPeakRate && change.name == kLeastRate);
    };
    if (is_new && std::erase_if(changes_, is_overruled) > 0) ended.push_back(name);
  }
  return ended;
}

Values StandingOrders::values_after(std::int64_t step) const {
  Values values;
  for (const Change& change : changes_) {
    if (change.after_step <= step) values[change.name] = change.value;
  }
  return values;
}

std::map<std::int64_t, Values> StandingOrders::changes_beyond(std::int64_t step) const {
  std::map<std::int64_t, Values> later;
  for (const Change& change : changes_) {
    if (change.after_step <= step) continue;
    later[change.after_step][change.name] = values_after(change.after_step).at(change.name);
  }
  return later;
}

}  // namespace troupe::training
