#include "training/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "checkpoint/catalog.h"
#include "checkpoint/names.h"
#include "checkpoint/rescore.h"
#include "diagnostics/log.h"
#include "diagnostics/score_text.h"
#include "training/memory/report.h"
#include "training/milestones.h"
#include "training/origins.h"
#include "training/run_files.h"
#include "training/settings_toml.h"
#include "training/together.h"

namespace troupe::training {
namespace {

using diagnostics::log;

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

/// Without this, a folder on one host's own disk would show only as saves that keep failing.
void check_folder_is_shared(const Run& run, compute::Communicator& communicator,
                            const Settings& given) {
  const Path mark = checkpoint::job_folder(given.run.dir, run.job);
  together(communicator, [&] {
    try {
      checkpoint::await_arrival(patience(given), mark, [&] { return exists(run.fs, mark); });
    } catch (const IoError& error) {
      throw InputError(
          fmt::format("run.dir must be one folder that all ranks share: {}", error.what()));
    }
  });
}

/// The folder would stand for the run's checkpoints from then on, and no longer for its weights.
void refuse_published_model(FileSystem& fs, const Path& dir) {
  const auto holds_weights = [](const std::string& name) { return name.ends_with(".safetensors"); };
  if (!exists(fs, dir / "config.json") || has_journal(fs, dir) ||
      std::ranges::none_of(fs.list(dir), holds_weights)) {
    return;
  }
  throw InputError(fmt::format(
      "run.dir: {} holds a Hugging Face model. To fine-tune it, give it as model.init_from, and a "
      "new folder as run.dir",
      dir.string()));
}

/// Returns the steps of the run's checkpoints, rising.
std::vector<std::int64_t> take_folder(Run& run, compute::Communicator& communicator,
                                      const Settings& given) {
  std::istringstream listed(from_first_rank(communicator, [&] {
    if (is_directory(run.fs, given.run.dir)) refuse_published_model(run.fs, given.run.dir);
    run.folder =
        std::make_unique<checkpoint::RunFolder>(run.fs, given.run.dir, folder_options(given));
    run.fs.remove(Path(given.run.dir) / checkpoint::kConsoleFile);  // A dead job's.
    return fmt::format("{}", fmt::join(checkpoint::list_named_steps(run.fs, given.run.dir), " "));
  }));
  run.job = communicator.broadcast(run.folder ? run.folder->job() : "");
  check_folder_is_shared(run, communicator, given);
  std::vector<std::int64_t> steps;
  for (std::int64_t step = 0; listed >> step;) steps.push_back(step);
  return steps;
}

StandingOrders read_orders(FileSystem& fs, compute::Communicator& communicator, const Path& dir) {
  return StandingOrders(
      parse_journal(from_first_rank(communicator, [&] { return read_journal(fs, dir); })));
}

/// Returns lines that announce the orders which this launch overrules.
std::vector<std::string> overrule_orders(Run& run, const SettingsRequest& request) {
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

Values policy_among(Values orders) {
  std::erase_if(orders, [](const auto& item) { return !item.first.starts_with("checkpoint."); });
  return orders;
}

/// A rate from the console comes on top of the run's recipe, as it did in the job that took it.
/// Given as a setting, it would choose another optimizer.
Beginning begin_under_orders(const Launch& launch, const StandingOrders& orders) {
  const Values ordered = orders.values_after(0);
  const SettingsRequest steered = launch.request.with(policy_among(ordered));
  Beginning beginning = begin_anew({launch.fs, launch.communicator, launch.backend, steered});
  beginning.trainer->amend(ordered);
  return beginning;
}

/// Orders that were left while the job started count from its first step.
void read_late_orders(Run& run, compute::Communicator& communicator) {
  run.orders = read_orders(run.fs, communicator, run.trainer->settings().run.dir);
  run.trainer->amend(policy_among(run.orders.values_after(run.trainer->step())));
}

/// A best score means nothing to a launch that measures in another way.
std::optional<checkpoint::BestSoFar> read_best(const Run& run,
                                               compute::Communicator& communicator) {
  const Settings& settings = run.trainer->settings();
  checkpoint::Metadata saved;
  together(communicator, [&] {
    const Path folder = checkpoint::checkpoint_folder(settings.run.dir, run.trainer->step());
    saved = checkpoint::read_manifest(run.fs, folder).metadata;
  });
  const bool compares = saved.metric == settings.train.metric &&
                        saved.eval_examples == run.trainer->metadata().eval_examples;
  return compares ? saved.best : std::nullopt;
}

/// The last job was asked to leave in the middle of it. It gets half of this job's time at most, or
/// an evaluation that outlasts an allocation would hold the run at this step for ever.
void make_up_evaluation(Run& run) {
  const std::int64_t step = run.trainer->step();
  const Deadline deadline = run.deadline.value_or(Deadline{});
  const auto half = deadline.time_left() / 2;
  run.score = run.trainer->evaluate([&] {
    const bool late = run.deadline && deadline.time_left() < half;
    return run.trainer->poll({.signalled = late ? 1 : 0}).signalled == 0;
  });
  if (!run.score) {
    return log().warning(
        fmt::format("step {} stays unevaluated, as that takes over half of the time until {}; "
                    "train.eval_steps bounds an evaluation",
                    step, deadline.name));
  }
  count_evaluation(run.best, step, *run.score, run.trainer->settings().train.metric);
  log().info(fmt::format("step {}  {}", step, diagnostics::describe(*run.score)));
}

/// Without its score, the checkpoint could be neither RUN@best nor kept as one of the best.
void record_late_score(Run& run) {
  const Settings& settings = run.trainer->settings();
  checkpoint::Metadata evaluated = run.trainer->metadata();
  evaluated.score = run.score;
  evaluated.metric = settings.train.metric;
  evaluated.best = run.best;
  const Path name = checkpoint::checkpoint_folder("", evaluated.step);
  try {
    run.folder->publish(name / checkpoint::kManifestFile,
                        checkpoint::rescored_manifest(run.fs, settings.run.dir / name, evaluated));
  } catch (const IoError& error) {
    log().warning(fmt::format("{} cannot count among the best: {}", name.string(), error.what()));
  }
}

void announce(const Trainer& trainer, const std::vector<std::string>& notes) {
  const TrainSettings& train = trainer.settings().train;
  log().info(trainer.model().summary());
  log().info(summarize(trainer.model().memory_plan()));
  const std::string batch = train.batch_tokens > 0
                                ? fmt::format("up to {} tokens", train.batch_tokens)
                                : fmt::format("{} x {}", train.batch_size, train.seq_len);
  log().info(fmt::format("{}; {} a step", trainer.dataset().summary(), batch));
  for (const std::string& note : notes) log().info(note);
}

}  // namespace

Run open_run(FileSystem& fs, compute::Communicator& communicator, const SettingsRequest& request,
             std::optional<Deadline> deadline) {
  const Settings& given = request.given();
  Run run{.fs = fs, .deadline = std::move(deadline)};

  // A folder that exists is taken first, so that a second job is refused before it claims a GPU.
  // One that does not is made last, so that a mistyped command leaves nothing behind.
  const auto look = [&] { return exists(fs, given.run.dir) ? "found" : ""; };
  const bool folder_exists = !from_first_rank(communicator, look).empty();
  std::vector<std::int64_t> steps;
  if (folder_exists) steps = take_folder(run, communicator, given);
  run.orders = read_orders(fs, communicator, given.run.dir);
  std::vector<std::string> notes = overrule_orders(run, request);

  run.backend = open_backend(communicator, given);
  const Launch launch{fs, communicator, *run.backend, request};
  Beginning beginning;
  if (steps.empty()) beginning = begin_under_orders(launch, run.orders);
  if (!folder_exists) steps = take_folder(run, communicator, given);

  Damage damage;
  if (!steps.empty()) {
    beginning = resume_newest_whole(launch, run.orders, steps, damage);
    run.saved_step = beginning.trainer->step();
  }
  run.trainer = std::move(beginning.trainer);
  run.score = beginning.score;
  if (run.saved_step) run.best = read_best(run, communicator);
  notes.insert(notes.begin(), beginning.notes.begin(), beginning.notes.end());
  // Only now that the launch is accepted and holds the folder, which a live job might have.
  for (const std::string& name : run.trainer->dataset().prune_cache(fs)) {
    notes.push_back(fmt::format("removed {} from data.dir, as no run needs it", name));
  }
  describe_orders(run, notes);
  if (run.saved_step >= run.trainer->settings().train.steps) {
    notes.emplace_back("no step is left; to go on, raise train.steps or train.epochs");
  }
  announce(*run.trainer, notes);

  const bool owes_evaluation = run.saved_step && !run.score && run.trainer->evaluation_is_due();
  if (owes_evaluation) make_up_evaluation(run);
  together(communicator, [&] {
    if (!run.folder) return;
    begin_attempt(run, request.given_values(), damage);
    if (owes_evaluation && run.score) record_late_score(run);
  });
  read_late_orders(run, communicator);
  return run;
}

checkpoint::Patience patience(const Settings& settings) {
  return at_most(checkpoint::kDefaultPatience, settings.parallel.timeout_s / 2);
}

}  // namespace troupe::training
