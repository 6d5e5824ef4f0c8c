#include "training/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <utility>

#include "checkpoint/catalog.h"
#include "checkpoint/names.h"
#include "diagnostics/log.h"
#include "training/origins.h"
#include "training/settings_toml.h"
#include "training/together.h"

namespace troupe::training {
namespace {

using diagnostics::log;

constexpr const char* kConfigFileName = "config.toml";

/// What is wrong with each checkpoint that was tried in vain, by step.
using Damage = std::map<std::int64_t, std::string>;

std::chrono::milliseconds at_most(std::chrono::milliseconds bound, double seconds) {
  return std::min(bound, std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000))));
}

checkpoint::RunFolderOptions folder_options(const Settings& settings) {
  // A shorter lease than this could pass between two of a live job's heartbeats.
  const double silence_s = std::max(settings.parallel.timeout_s, 3.0);
  return {.lease = at_most(checkpoint::RunFolderOptions{}.lease, silence_s),
          .patience = patience(settings),
          .notify = [](const std::string& line) { log().info(line); }};
}

/// Returns the steps of the run's checkpoints, rising.
std::vector<std::int64_t> take_folder(Run& run, compute::Communicator& communicator,
                                      const Settings& given) {
  std::istringstream listed(from_first_rank(communicator, [&] {
    run.folder =
        std::make_unique<checkpoint::RunFolder>(run.fs, given.run.dir, folder_options(given));
    return fmt::format("{}", fmt::join(checkpoint::list_named_steps(run.fs, given.run.dir), " "));
  }));
  std::vector<std::int64_t> steps;
  for (std::int64_t step = 0; listed >> step;) steps.push_back(step);
  return steps;
}

/// Returns lines that announce the orders which this launch overrules.
std::vector<std::string> read_orders(Run& run, compute::Communicator& communicator,
                                     const SettingsRequest& request) {
  run.orders = StandingOrders(parse_journal(from_first_rank(
      communicator, [&] { return read_journal(run.fs, request.given().run.dir); })));
  std::vector<std::string> notes = run.orders.launch_with(request.given_values());
  for (std::string& note : notes) note += " has a new value, which replaces the console's";
  return notes;
}

void describe_orders(const Run& run, std::vector<std::string>& notes) {
  for (const auto& [name, value] : run.orders.values_after(run.trainer->step())) {
    notes.push_back(fmt::format("kept from the console: {} = {}", name, to_toml(value)));
  }
  for (const auto& [step, values] : run.orders.changes_beyond(run.trainer->step())) {
    for (const auto& [name, value] : values) {
      notes.push_back(fmt::format("the console's {} = {} will apply again after step {}", name,
                                  to_toml(value), step));
    }
  }
  if (run.orders.pause() && !run.orders.stop()) {
    notes.emplace_back("the console has paused this run, and its `resume` goes on");
  }
}

Beginning resume_newest_whole(const Launch& launch, const StandingOrders& orders,
                              std::vector<std::int64_t> steps, Damage& damage) {
  const Path dir = launch.request.given().run.dir;
  for (; !steps.empty(); steps.pop_back()) {
    const Path folder = checkpoint::checkpoint_folder(dir, steps.back());
    try {
      const SettingsRequest steered = launch.request.with(orders.values_after(steps.back()));
      return resume_from({launch.fs, launch.communicator, launch.backend, steered}, folder);
    } catch (const JobError& error) {
      if (error.cause() != JobError::Cause::kDamage) throw;
      log().warning(fmt::format("{} is damaged: {}", folder.string(), error.what()));
      damage[steps.back()] = error.what();
    }
  }
  throw JobError(JobError::Cause::kDamage,
                 fmt::format("{} has no whole checkpoint, and nothing in it was changed; restore "
                             "one from a copy, or start over with another run.dir",
                             dir.string()));
}

/// RUN/logs/attempt-N, for the lowest N that has no log yet.
std::string new_attempt_stem(FileSystem& fs, const Path& dir) {
  make_directories(fs, dir / "logs");
  const std::vector<std::string> taken = fs.list(dir / "logs");
  for (int number = 1;; ++number) {
    const std::string stem = fmt::format("attempt-{:04}", number);
    if (!std::ranges::binary_search(taken, stem + ".log")) return (dir / "logs" / stem).string();
  }
}

bool is_resolved_settings(const std::string& text) {
  try {
    return to_toml(from_toml(text, kConfigFileName)) == text;
  } catch (const InputError&) {
    return false;
  }
}

void publish_settings(Run& run, const std::string& attempt) {
  const Settings& settings = run.trainer->settings();
  const Path file = Path(settings.run.dir) / kConfigFileName;
  if (exists(run.fs, file)) {
    if (const std::string old = read_file(run.fs, file); !is_resolved_settings(old)) {
      const std::string copy = attempt + ".replaced-config.toml";
      replace_file(run.fs, copy, old);
      log().warning(fmt::format("{} now holds the resolved settings; what it held is in {}",
                                file.string(), copy));
    }
  }
  run.folder->publish(kConfigFileName, to_toml(settings));
}

void open_metrics(Run& run, const std::string& attempt) {
  const Path file = Path(run.trainer->settings().run.dir) / diagnostics::kMetricsFileName;
  std::string metrics = exists(run.fs, file) ? read_file(run.fs, file) : "";
  const std::string undone =
      diagnostics::rewind_metrics(metrics, run.saved_step.value_or(0), run.eval_loss);
  if (!undone.empty()) replace_file(run.fs, attempt + ".undone-metrics.jsonl", undone);
  // Always a new file: a job that was presumed dead may still have the old one open.
  run.folder->publish(diagnostics::kMetricsFileName, metrics);
  run.metrics = std::make_unique<diagnostics::MetricsFile>(run.fs, file);
}

void open_events(Run& run) {
  const Path file = diagnostics::begin_events(
      run.fs, run.trainer->settings().run.dir, run.saved_step.value_or(0), run.eval_loss,
      [&](const std::string& name, std::string_view events) { run.folder->publish(name, events); });
  run.events = std::make_unique<diagnostics::EventFile>(run.fs, file);
}

void prepare_folder(Run& run, const SettingsRequest& request, const Damage& damage) {
  const std::string attempt = new_attempt_stem(run.fs, run.trainer->settings().run.dir);
  log().copy_to(run.fs.open_to_append(attempt + ".log"));
  for (const auto& [step, problem] : damage) run.folder->set_aside(step, problem);
  add_to_journal(
      run.fs, request.given().run.dir,
      launch_entry(request.given_values(), run.trainer->settings(), run.trainer->step()));
  // Orders left while this job was starting are newer than its launch, which must not overrule
  // them.
  for (const JournalEntry& entry :
       parse_journal(read_journal(run.fs, request.given().run.dir, run.orders.last_entry()))) {
    if (!entry.step) add_to_journal(run.fs, request.given().run.dir, entry);
  }
  publish_settings(run, attempt);
  open_metrics(run, attempt);
  open_events(run);
}

/// Without this, a folder on one host's own disk would show only as saves that keep failing.
void check_folder_is_shared(const Run& run, compute::Communicator& communicator) {
  const Settings& settings = run.trainer->settings();
  const Path mark = checkpoint::job_folder(
      settings.run.dir, communicator.broadcast(run.folder ? run.folder->job() : ""));
  together(communicator, [&] {
    try {
      checkpoint::await_arrival(patience(settings), mark, [&] { return exists(run.fs, mark); });
    } catch (const IoError& error) {
      throw InputError(
          fmt::format("run.dir must be one folder that all ranks share: {}", error.what()));
    }
  });
}

/// The last job was asked to leave in the middle of it. It gets half of this job's time at most, or
/// an evaluation that outlasts an allocation would hold the run at this step for ever.
void make_up_evaluation(Run& run, std::chrono::steady_clock::time_point began) {
  const std::chrono::duration<double> limit(run.trainer->settings().run.time_limit / 2);
  const auto score = run.trainer->evaluate([&] {
    const bool late = limit.count() > 0 && std::chrono::steady_clock::now() - began > limit;
    return run.trainer->poll({.signalled = late ? 1 : 0}).signalled == 0;
  });
  if (!score) {
    return log().warning(
        fmt::format("step {} stays unevaluated, as that takes over half of run.time_limit; "
                    "train.eval_steps bounds an evaluation",
                    *run.saved_step));
  }
  run.eval_loss = score->loss;
  log().info(fmt::format("step {}  eval loss {:.4f}", *run.saved_step, score->loss));
}

void announce(const Trainer& trainer, const std::vector<std::string>& notes) {
  const TrainSettings& train = trainer.settings().train;
  log().info(trainer.model().summary());
  log().info(fmt::format("{}; {} x {} a step", trainer.dataset().summary(), train.batch_size,
                         train.seq_len));
  for (const std::string& note : notes) log().info(note);
}

}  // namespace

Run open_run(FileSystem& fs, compute::Communicator& communicator, const SettingsRequest& request) {
  const Settings& given = request.given();
  const auto began = std::chrono::steady_clock::now();
  Run run{.fs = fs};

  // A folder that exists is taken first, so that a second job is refused before it claims a GPU.
  // One that does not is made last, so that a mistyped command leaves nothing behind.
  const auto look = [&] { return exists(fs, given.run.dir) ? "found" : ""; };
  const bool folder_exists = !from_first_rank(communicator, look).empty();
  std::vector<std::int64_t> steps;
  if (folder_exists) steps = take_folder(run, communicator, given);
  std::vector<std::string> notes = read_orders(run, communicator, request);

  run.backend = open_backend(communicator, given);
  const Launch launch{fs, communicator, *run.backend, request};
  Beginning beginning;
  if (steps.empty()) {
    const SettingsRequest steered = request.with(run.orders.values_after(0));
    beginning = begin_anew({fs, communicator, *run.backend, steered});
  }
  if (!folder_exists) steps = take_folder(run, communicator, given);

  Damage damage;
  if (!steps.empty()) {
    beginning = resume_newest_whole(launch, run.orders, steps, damage);
    run.saved_step = beginning.trainer->step();
  }
  run.trainer = std::move(beginning.trainer);
  run.eval_loss = beginning.eval_loss;
  notes.insert(notes.begin(), beginning.notes.begin(), beginning.notes.end());
  describe_orders(run, notes);
  announce(*run.trainer, notes);

  if (run.saved_step && !run.eval_loss && run.trainer->evaluation_is_due()) {
    make_up_evaluation(run, began);
  }
  together(communicator, [&] {
    if (run.folder) prepare_folder(run, request, damage);
  });
  check_folder_is_shared(run, communicator);
  return run;
}

checkpoint::Patience patience(const Settings& settings) {
  return at_most(checkpoint::kDefaultPatience, settings.parallel.timeout_s / 2);
}

}  // namespace troupe::training
