// How the settings that a launch leaves out get their values: from the checkpoint that it starts
// from, else from the preset, the data or other settings, else from the initializers in Settings.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/error.h"
#include "training/settings_request.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

using compute::ScheduleKind;

/// Settings on their way to being resolved.
struct Draft {
  Settings settings;
  /// Those that were given or carried over.
  std::set<std::string, std::less<>> decided;

  template <class T>
  void default_to(std::string_view name, const T& value) {
    if (!decided.contains(name)) find_setting(name).field.set(settings, Value(value));
  }
};

bool carries_over(const Setting& setting, const Draft& draft, const Origin& origin) {
  if (origin.kind == Origin::Kind::kScratch || draft.decided.contains(setting.name)) return false;
  if (origin.kind == Origin::Kind::kWeights) {
    const bool other_preset = draft.decided.contains("model.hparams") &&
                              draft.settings.model.hparams != origin.settings.model.hparams;
    return setting.section() == "model" && setting.on_resume == OnResume::kRefused && !other_preset;
  }
  if (setting.name == "train.steps") return draft.settings.train.epochs == 0;
  if (setting.name == "train.epochs") return !draft.decided.contains("train.steps");
  return setting.on_resume != OnResume::kPerLaunch && setting.on_resume != OnResume::kIgnored;
}

Draft carry_over(const Draft& given, const Origin& origin) {
  Draft draft = given;
  for (const Setting& setting : settings_table()) {
    if (!carries_over(setting, given, origin)) continue;
    setting.field.set(draft.settings, setting.field.get(origin.settings));
    draft.decided.emplace(setting.name);
  }
  return draft;
}

void default_to_preset_model(Draft& draft, const compute::Preset& preset) {
  Settings from_preset = draft.settings;
  static_cast<compute::ModelConfig&>(from_preset.model) = preset.model;
  for (const Setting& setting : settings_table()) {
    // The vocabulary also depends on the data.
    if (setting.section() != "model" || setting.name == "model.vocab") continue;
    draft.default_to(setting.name, setting.field.get(from_preset));
  }
}

void choose_model(Draft& draft, const compute::Preset& preset) {
  const Settings& now = draft.settings;
  default_to_preset_model(draft, preset);
  for (const auto& [name, text] : preset.recipe) {
    draft.default_to(name, find_setting(name).domain.parse(text));
    draft.decided.insert(name);
  }
  draft.default_to("model.context", std::max(preset.model.context, now.train.seq_len));
  draft.default_to("train.seq_len", now.model.context);
}

/// Seven digits, so that a tenth of 3e-4 is 3e-5, as a user would give it, and not a neighbour.
double decimal(double value) { return std::strtod(fmt::format("{:.7g}", value).c_str(), nullptr); }

std::int64_t default_warmup(const Settings& settings) {
  // These two schedules do not depend on the run's length, so neither do their defaults.
  if (settings.optimizer.schedule == ScheduleKind::kConstant) return 0;
  if (settings.optimizer.schedule == ScheduleKind::kNoam) return 100;
  return std::min<std::int64_t>(settings.train.steps / 20, 2000);
}

std::int64_t steps_in_epochs(const TrainSettings& train, std::int64_t examples) {
  // Rounding first keeps the error of a fraction such as 0.1 from adding a step.
  const std::int64_t wanted = std::llround(train.epochs * static_cast<double>(examples));
  return std::max<std::int64_t>(1, ceil_div(wanted, train.batch_size));
}

void choose_recipe(Draft& draft, const compute::Preset& preset, std::int64_t examples) {
  const Settings& now = draft.settings;
  draft.default_to("model.dropout", preset.model.dropout);
  draft.default_to("train.batch_size", preset.batch_size);
  if (now.train.epochs > 0) draft.default_to("train.steps", steps_in_epochs(now.train, examples));
  draft.default_to("optimizer.lr", preset.learning_rate);
  const bool is_noam = now.optimizer.schedule == ScheduleKind::kNoam;
  draft.default_to("optimizer.min_lr", is_noam ? 0.0 : decimal(now.optimizer.lr / 10));
  draft.default_to("optimizer.warmup_steps", default_warmup(now));
}

void check_model(Settings& settings, std::vector<std::string>& problems) {
  try {
    const compute::ModelConfig config = compute::resolve(model_config(settings));
    settings.model.kv_heads = config.kv_heads > 0 ? config.kv_heads : config.heads;
    settings.model.ffn = config.ffn;
  } catch (const InputError& error) {
    problems.emplace_back(error.what());
  }
  if (settings.train.seq_len > settings.model.context) {
    problems.push_back(fmt::format(
        "train.seq_len = {0} is longer than model.context = {1}; the nearest that works is {1}",
        settings.train.seq_len, settings.model.context));
  }
}

void check_length(const TrainSettings& train, std::int64_t examples, const Origin& origin,
                  std::vector<std::string>& problems) {
  constexpr std::int64_t kMostTokens = std::numeric_limits<std::int32_t>::max();
  if (train.batch_size * train.seq_len > kMostTokens) {
    problems.push_back(fmt::format(
        "train.batch_size = {} makes a step of over {} tokens; the nearest that works is {}",
        train.batch_size, kMostTokens, kMostTokens / train.seq_len));
  }
  if (train.epochs == 0) return;
  if (origin.kind == Origin::Kind::kCheckpoint &&
      origin.settings.train.batch_size != train.batch_size) {
    problems.emplace_back(
        "train.epochs cannot span a change of train.batch_size; give the run's length in "
        "train.steps");
  } else if (const auto steps = steps_in_epochs(train, examples); steps != train.steps) {
    problems.push_back(
        fmt::format("train.epochs = {} makes {} steps, but train.steps = {}; give only one of them",
                    train.epochs, steps, train.steps));
  }
}

void check_recipe(const Settings& settings, std::vector<std::string>& problems) {
  const OptimizerSettings& optimizer = settings.optimizer;
  if (optimizer.schedule != ScheduleKind::kConstant && optimizer.min_lr > optimizer.lr) {
    problems.push_back(
        fmt::format("optimizer.min_lr = {} is above optimizer.lr = {}; lower it (a resume keeps "
                    "the checkpoint's)",
                    optimizer.min_lr, optimizer.lr));
  }
  if (optimizer.schedule == ScheduleKind::kNoam && optimizer.warmup_steps == 0) {
    problems.emplace_back("the noam schedule needs optimizer.warmup_steps of at least 1");
  }
  const bool has_files = !settings.data.eval.empty();
  const bool has_fraction = settings.data.eval_fraction > 0;
  if (has_files && has_fraction) {
    problems.emplace_back("data.eval and data.eval_fraction both give held-out data; choose one");
  }
  if (settings.checkpoint.keep_best > 0 && !has_files && !has_fraction) {
    problems.emplace_back("checkpoint.keep_best needs data.eval or data.eval_fraction");
  }
}

/// `fresh` is what the same request would come to without a checkpoint.
std::vector<std::string> describe_carried(const Settings& settings, const Settings& fresh) {
  std::vector<std::string> kept;
  for (const Setting& setting : settings_table()) {
    const Value value = setting.field.get(settings);
    if (setting.on_resume == OnResume::kAccepted && value != setting.field.get(fresh)) {
      kept.push_back(fmt::format("{} = {}", setting.name, to_toml(value)));
    }
  }
  if (kept.empty()) return {};
  return {fmt::format("kept from the checkpoint: {}", fmt::join(kept, ", "))};
}

}  // namespace

Experiment SettingsRequest::resolve(FileSystem& fs, const Origin& origin,
                                    const data::Crew& /*crew*/) const {
  Draft given{given_, given_names_};
  Draft draft = carry_over(given, origin);
  Settings& settings = draft.settings;
  // First, or a changed size would be blamed on the sizes that carried over.
  if (origin.kind == Origin::Kind::kCheckpoint) check_resume(origin.settings, settings);

  if (draft.decided.contains("model.name")) {
    draft.default_to("model.hparams", compute::default_preset(settings.model.name));
  }
  const compute::Preset& preset = compute::presets().find(settings.model.hparams);
  choose_model(draft, preset);
  data::Dataset dataset(fs, {.train = settings.data.train,
                             .eval = settings.data.eval,
                             .eval_fraction = settings.data.eval_fraction,
                             .seq_len = settings.train.seq_len,
                             .seed = static_cast<std::uint64_t>(settings.run.seed),
                             .vocab = settings.model.vocab});
  const std::int64_t examples = dataset.train().row_count();
  draft.default_to("model.vocab", std::max(preset.model.vocab, dataset.vocab()));
  choose_recipe(draft, preset, examples);

  std::vector<std::string> problems;
  check_model(settings, problems);
  check_length(settings.train, examples, origin, problems);
  check_recipe(settings, problems);
  refuse_if_any(problems);

  choose_recipe(given, preset, examples);
  std::vector<std::string> notes = describe_carried(settings, given.settings);
  notes.insert(notes.end(), dataset.notes().begin(), dataset.notes().end());
  return {settings, std::move(dataset), std::move(notes)};
}

}  // namespace troupe::training
