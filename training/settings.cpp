#include "training/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

compute::EightBit eight_bit_of(Precision precision) {
  if (precision == Precision::kInt8) return compute::EightBit::kInt8;
  return precision == Precision::kFp8 ? compute::EightBit::kFp8 : compute::EightBit::kNone;
}

}  // namespace

void assign(Settings& settings, const Values& values) {
  for (const auto& [name, value] : values) find_setting(name).field.set(settings, value);
}

bool has_held_out_data(const Settings& settings) {
  return !settings.data.eval.empty() || settings.data.eval_fraction > 0 ||
         (!settings.data.problem.empty() && settings.data.train.empty());
}

compute::Schedule schedule(const Settings& settings) {
  const OptimizerSettings& optimizer = settings.optimizer;
  return {.kind = optimizer.schedule,
          .lr = optimizer.lr,
          .min_lr = optimizer.min_lr,
          .warmup_steps = optimizer.warmup_steps,
          .decay_steps = optimizer.decay_steps,
          .total_steps = settings.train.steps};
}

compute::DeviceOptions device_options(const Settings& settings) {
  return {.choice = settings.run.device,
          .threads = static_cast<int>(settings.run.threads),
          .share_gpu = settings.run.share_gpu,
          .timeout_s = settings.parallel.timeout_s,
          .eight_bit = eight_bit_of(settings.train.precision) != compute::EightBit::kNone};
}

compute::LearnerOptions learner_options(const Settings& settings, DType precision) {
  const OptimizerSettings& optimizer = settings.optimizer;
  return {.model = model_config(settings),
          .precision = precision,
          .seed = static_cast<std::uint64_t>(settings.run.seed),
          .optimizer = {.beta1 = static_cast<float>(optimizer.beta1),
                        .beta2 = static_cast<float>(optimizer.beta2),
                        .eps = static_cast<float>(optimizer.eps),
                        .weight_decay = static_cast<float>(optimizer.weight_decay),
                        .clip = static_cast<float>(optimizer.clip)},
          .sharding = settings.parallel.shard,
          .recompute = settings.train.recompute,
          .optimizer_kind = optimizer.name,
          .eight_bit = eight_bit_of(settings.train.precision),
          .muon = {.momentum = static_cast<float>(optimizer.muon_momentum),
                   .scale = static_cast<float>(optimizer.muon_scale),
                   .iterations = static_cast<int>(optimizer.muon_iterations)}};
}

std::string_view precision_name(const compute::LearnerOptions& options) {
  if (options.trains && options.eight_bit != compute::EightBit::kNone) {
    return options.eight_bit == compute::EightBit::kInt8 ? "int8" : "fp8";
  }
  return options.precision == DType::kBfloat16 ? "bf16" : "fp32";
}

std::string to_toml(const Settings& settings) {
  std::string text;
  std::string_view section;
  for (const Setting& setting : settings_table()) {
    if (setting.section() != section) {
      section = setting.section();
      text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", section);
    }
    text += fmt::format("{} = {}\n", setting.key(), to_toml(setting.field.get(settings)));
  }
  return text;
}

Settings from_toml(std::string_view text, const std::string& source) {
  const Assignments read = read_toml(text, source);
  refuse_if_any(read.problems);
  Settings settings;
  // Runs from before these settings behaved so.
  settings.data.raw = true;
  settings.data.unchecked = true;
  assign(settings, read.values);
  return settings;
}

std::vector<SettingChange> compare(const Settings& before, const Settings& now) {
  std::vector<SettingChange> changes;
  for (const Setting& setting : settings_table()) {
    if (setting.on_resume == OnResume::kIgnored || setting.on_resume == OnResume::kByContent) {
      continue;
    }
    const Value old_value = setting.field.get(before);
    const Value new_value = setting.field.get(now);
    if (old_value == new_value) continue;
    changes.push_back(
        {std::string(setting.name),
         fmt::format("{}: {} -> {}", setting.name, to_toml(old_value), to_toml(new_value)),
         setting.on_resume != OnResume::kRefused});
  }
  return changes;
}

std::vector<std::string> check_resume(const Settings& before, const Settings& now) {
  std::vector<std::string> accepted;
  std::vector<std::string> refused;
  for (const SettingChange& change : compare(before, now)) {
    (change.accepted ? accepted : refused).push_back(change.description);
  }
  if (!refused.empty()) {
    throw InputError(
        fmt::format("the checkpoint was trained with other settings, which cannot change:\n  {}\n"
                    "Leave them out to go on, or start a new run in another run.dir.",
                    fmt::join(refused, "\n  ")));
  }
  return accepted;
}

}  // namespace troupe::training
