#include "training/settings_defaults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "core/shape.h"

namespace troupe::training {
namespace {

using compute::Preset;
using compute::ScheduleKind;

const Preset& preset_of(const Draft& draft) {
  return compute::presets().find(draft.settings.model.hparams);
}

template <class T>
void default_to(Draft& draft, std::string_view name, const T& value) {
  if (!draft.decided.contains(name)) find_setting(name).field.set(draft.settings, Value(value));
}

/// So that a tenth of 3e-4 is 3e-5, as a user would give it, and not a neighbour.
double decimal(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

void default_to_preset_model(Draft& draft) {
  Settings from_preset = draft.settings;
  static_cast<compute::ModelConfig&>(from_preset.model) = preset_of(draft).model;
  for (const Setting& setting : settings_table()) {
    if (setting.section() != "model" || setting.name == "model.vocab") continue;
    default_to(draft, setting.name, setting.field.get(from_preset));
  }
}

std::string_view optimizer_of(const Preset& preset) {
  const auto own = preset.recipe.find("optimizer.name");
  return own != preset.recipe.end() ? std::string_view(own->second) : "adamw";
}

/// A preset's Muon was tuned from scratch and at the preset's width, where it costs little.
bool suits_presets_muon(const Draft& draft) {
  const Preset& preset = preset_of(draft);
  const ModelSettings& model = draft.settings.model;
  return optimizer_of(preset) == "muon" && !draft.decided.contains("optimizer.name") &&
         !draft.fine_tunes && model.init_from.empty() && model.width == preset.model.width;
}

bool has_settings_for_adamw(const Draft& draft) {
  return std::ranges::any_of(draft.decided, [](const std::string& name) {
    return name.starts_with("optimizer.") && !name.starts_with("optimizer.muon_");
  });
}

bool leaves_presets_muon(const Draft& draft) {
  if (optimizer_of(preset_of(draft)) != "muon") return false;
  if (draft.settings.optimizer.name == compute::OptimizerKind::kMuon) return false;
  return !suits_presets_muon(draft) || has_settings_for_adamw(draft);
}

/// Whether the user has chosen something that this part of the preset's recipe does not go with.
bool is_overruled(const Draft& draft, const std::string& name) {
  constexpr auto kRivals = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"train.steps", "train.epochs"},
       {"train.epochs", "train.steps"},
       {"train.batch_tokens", "train.batch_size"},
       {"train.batch_size", "train.batch_tokens"},
       {"optimizer.warmup_steps", "optimizer.schedule"},
       {"optimizer.decay_steps", "optimizer.schedule"},
       {"optimizer.min_lr", "optimizer.lr"}});
  if (name.starts_with("optimizer.") && leaves_presets_muon(draft)) return true;
  if (draft.fine_tunes) return name != "optimizer.name";
  const auto& recipe = preset_of(draft).recipe;
  return std::ranges::any_of(kRivals, [&](const auto& rivals) {
    if (rivals.first != name || !draft.decided.contains(rivals.second)) return false;
    const Setting& rival = find_setting(rivals.second);
    const auto own = recipe.find(std::string(rival.name));
    return own == recipe.end() ||
           rival.domain.parse(own->second) != rival.field.get(draft.settings);
  });
}

std::int64_t default_seq_len(const Draft& draft, const DataFacts& facts) {
  constexpr std::int64_t kFineTuningLength = 1024;
  // One stray example should not decide the memory that a run needs.
  constexpr std::int64_t kMostForExamples = 4096;
  const Preset& preset = preset_of(draft);
  const bool is_bounded = draft.decided.contains("model.context");
  const std::int64_t context = is_bounded ? draft.settings.model.context : preset.model.context;

  std::int64_t usual = draft.fine_tunes ? std::min(context, kFineTuningLength) : context;
  std::int64_t most = is_bounded ? std::min(context, kMostForExamples) : kMostForExamples;
  if (const auto own = preset.recipe.find("train.seq_len");
      own != preset.recipe.end() && !draft.fine_tunes) {
    const Value length = find_setting(own->first).domain.parse(own->second);
    usual = most = std::min(context, std::get<std::int64_t>(length));
  }
  if (facts.longest_example == 0) return usual;

  most = std::max(most, usual);
  if (compute::has_encoder(draft.settings.model.name)) return std::min(most, facts.longest_example);
  const std::int64_t fitting = std::min(most, round_up(facts.longest_example, 64));
  return draft.fine_tunes && !facts.has_running_text ? fitting : std::max(usual, fitting);
}

std::int64_t default_batch_size(const Draft& draft, std::int64_t rows) {
  const TrainSettings& train = draft.settings.train;
  if (train.batch_tokens > 0) return ceil_div(train.batch_tokens, train.seq_len);
  if (!draft.fine_tunes) return preset_of(draft).batch_size;
  // A hundred steps an epoch, in batches that are neither noise nor wasteful.
  const std::int64_t most = std::clamp<std::int64_t>(32768 / train.seq_len, 1, 128);
  return std::min({std::max<std::int64_t>(rows / 100, 4), most, rows});
}

/// Three epochs of a small data set, and one of a large one.
std::int64_t fine_tuning_steps(const TrainSettings& train, std::int64_t rows) {
  return std::clamp(TrainSettings{}.steps, ceil_div(rows, batch_rows(train)),
                    ceil_div(3 * rows, batch_rows(train)));
}

double default_rate(const Draft& draft) {
  const Preset& preset = preset_of(draft);
  const compute::ModelConfig& model = draft.settings.model;
  if (draft.settings.optimizer.name == compute::OptimizerKind::kAdafactor) {
    return optimizer_of(preset) == "adafactor" && !draft.fine_tunes ? preset.learning_rate : 1e-3;
  }
  if (!draft.fine_tunes) return preset.learning_rate;
  // T5's weights are large, and need larger steps.
  if (compute::has_encoder(model.name)) return 3e-4;
  return decimal(std::min(1e-4, 0.04 / static_cast<double>(model.width)), 1);
}

std::int64_t default_warmup(const Draft& draft) {
  const Settings& settings = draft.settings;
  if (draft.preset_warmup) {
    // The presets with a long warm-up were made for far longer runs than the default.
    constexpr std::int64_t kShort = 100;
    return std::min(*draft.preset_warmup, std::max(kShort, settings.train.steps / 4));
  }
  // These two schedules do not depend on the run's length, so neither do their defaults.
  if (settings.optimizer.schedule == ScheduleKind::kConstant) return 0;
  if (settings.optimizer.schedule == ScheduleKind::kNoam) return 100;
  return std::min<std::int64_t>(settings.train.steps / 20, 2000);
}

}  // namespace

void Draft::choose_model() {
  if (decided.contains("model.name")) {
    default_to(*this, "model.hparams", compute::default_preset(settings.model.name));
  } else if (!settings.data.problem.empty()) {
    default_to(*this, "model.hparams", compute::default_preset("transformer"));
  }
  default_to_preset_model(*this);

  gave_up_muon = suits_presets_muon(*this) && has_settings_for_adamw(*this);
  const Draft before = *this;
  for (const auto& [name, text] : preset_of(*this).recipe) {
    if (name == "train.seq_len" || is_overruled(before, name)) continue;
    const Value value = find_setting(name).domain.parse(text);
    if (name == "optimizer.warmup_steps") {
      preset_warmup = std::get<std::int64_t>(value);
      continue;
    }
    default_to(*this, name, value);
    decided.insert(name);
  }
}

void Draft::choose_sizes(const DataFacts& facts) {
  const compute::ModelConfig& preset = preset_of(*this).model;
  default_to(*this, "train.seq_len", default_seq_len(*this, facts));
  default_to(*this, "model.context", std::max(preset.context, settings.train.seq_len));
  default_to(*this, "model.vocab", std::max(preset.vocab, facts.vocab));
}

void Draft::choose_recipe(const DataFacts& facts) {
  default_to(*this, "train.batch_size", default_batch_size(*this, facts.rows));
  if (settings.train.epochs > 0) {
    default_to(*this, "train.steps", steps_in_epochs(settings.train, facts.rows));
  } else if (fine_tunes) {
    default_to(*this, "train.steps", fine_tuning_steps(settings.train, facts.rows));
  }

  const OptimizerSettings& optimizer = settings.optimizer;
  default_to(*this, "optimizer.lr", default_rate(*this));
  const bool is_noam = optimizer.schedule == ScheduleKind::kNoam;
  default_to(*this, "optimizer.min_lr", is_noam ? 0.0 : decimal(optimizer.lr / 10, 7));
  default_to(*this, "optimizer.warmup_steps", default_warmup(*this));
  if (optimizer.name == compute::OptimizerKind::kAdafactor) {
    // It clips its own updates.
    default_to(*this, "optimizer.clip", 0.0);
    default_to(*this, "optimizer.weight_decay", 0.0);
  }
  // Or stopping early would leave only the weights that were worse.
  if (settings.train.patience > 0) default_to(*this, "checkpoint.keep_best", std::int64_t{1});
}

std::int64_t steps_in_epochs(const TrainSettings& train, std::int64_t rows) {
  // Rounding first keeps the error of a fraction such as 0.1 from adding a step.
  const std::int64_t wanted = std::llround(train.epochs * static_cast<double>(rows));
  return std::max<std::int64_t>(1, ceil_div(wanted, batch_rows(train)));
}

}  // namespace troupe::training
