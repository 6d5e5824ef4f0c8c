#include "training/settings_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/suggest.h"

namespace troupe::training {
namespace {

using enum OnResume;
using Kind = Domain::Kind;
using Names = std::vector<std::string>;

constexpr double kLargestFloat = 1e38;
constexpr Domain kFlag{Kind::kFlag};
constexpr Domain kText{Kind::kText};
constexpr Domain kPath{Kind::kPath};
constexpr Domain kPaths{Kind::kPaths};
constexpr Domain kDuration{.kind = Kind::kDuration, .max = 1e9};
constexpr Domain kFraction{.kind = Kind::kNumber, .max = 1, .excludes_max = true};

Domain integer(double min, double max = Domain::kUnbounded) { return {Kind::kInteger, min, max}; }
Domain number(double min, double max = Domain::kUnbounded) { return {Kind::kNumber, min, max}; }
Domain positive(double max) { return {.kind = Kind::kNumber, .max = max, .excludes_min = true}; }
Domain choice(Names (*choices)()) { return {.kind = Kind::kChoice, .choices = choices}; }

// Each in the order of its enum.
Names device_names() { return {"auto", "cpu", "cuda"}; }
Names precision_names() { return {"auto", "fp32", "bf16", "int8", "fp8"}; }
Names schedule_names() { return {"constant", "cosine", "linear", "wsd", "noam"}; }
Names activation_names() { return {"gelu", "relu", "swiglu", "geglu"}; }
Names optimizer_names() { return {"adamw", "adafactor", "muon"}; }
Names metric_names() { return {kMetricNames.begin(), kMetricNames.end()}; }
Names sharding_names() { return {"optimizer", "full"}; }
Names split_names() { return {"dev", "test"}; }
Names on_nan_names() { return {"stop", "skip"}; }

Names model_names() {
  std::set<std::string> names;
  for (const auto& [name, preset] : compute::presets().entries()) {
    names.insert(preset.value.model.name);
  }
  return {names.begin(), names.end()};
}

template <class Section, class T, class Owner>
Setting::Field field(Section Settings::* section, T Owner::* member) {
  return {[=](const Settings& all) { return Value(all.*section.*member); },
          [=](Settings& all, const Value& value) { all.*section.*member = std::get<T>(value); }};
}

template <class Section, class Enum, class Owner>
Setting::Field field(Section Settings::* section, Enum Owner::* member, const Names& names) {
  return {[=](const Settings& all) {
            return Value(names.at(static_cast<std::size_t>(all.*section.*member)));
          },
          [=](Settings& all, const Value& value) {
            const auto found = std::ranges::find(names, std::get<std::string>(value));
            all.*section.*member = static_cast<Enum>(found - names.begin());
          }};
}

std::vector<Setting> run_section() {
  using S = RunSettings;
  constexpr auto kIn = &Settings::run;
  return {
      {"run.dir", field(kIn, &S::dir), kPath, kIgnored,
       "The run's folder. A run resumes from the checkpoints in it."},
      {"run.seed", field(kIn, &S::seed), integer(0), kRefused,
       "Decides the starting weights, the order of examples and dropout."},
      {"run.device", field(kIn, &S::device, device_names()), choice(device_names), kPerLaunch,
       "auto takes a GPU where there is one."},
      {"run.threads", field(kIn, &S::threads), integer(0, 1024), kPerLaunch,
       "CPU threads of each rank. 0 takes the rank's part of the cores that it may use."},
      {"run.share_gpu", field(kIn, &S::share_gpu), kFlag, kPerLaunch,
       "Lets several ranks of a host use one GPU."},
      {"run.listen", field(kIn, &S::listen), kText, kPerLaunch,
       "The address on which rank 0 listens. Empty is loopback when all ranks share a host."},
      {"run.time_limit", field(kIn, &S::time_limit), kDuration, kPerLaunch,
       "Saves and stops within this time from launch. 0 is no limit."},
      {"run.branch_from", field(kIn, &S::branch_from), kPath, kIgnored,
       "A checkpoint whose weights, optimizer, step, data position and settings start this run."},
  };
}

std::vector<Setting> model_section() {
  using S = ModelSettings;
  constexpr auto kIn = &Settings::model;
  return {
      {"model.name", field(kIn, &S::name), choice(model_names), kRefused, "The architecture.",
       "preset"},
      {"model.hparams", field(kIn, &S::hparams), choice([] { return compute::presets().names(); }),
       kRefused, "The preset that supplies the sizes, the batch size and the learning rate."},
      {"model.init_from", field(kIn, &S::init_from), kPath, kIgnored,
       "A Hugging Face folder, a run or a checkpoint whose weights and model sizes start this "
       "run."},
      {"model.layers", field(kIn, &S::layers), integer(1, 1024), kRefused, "The number of blocks.",
       "preset"},
      {"model.width", field(kIn, &S::width), integer(1, 65536), kRefused,
       "The size of the residual stream.", "preset"},
      {"model.heads", field(kIn, &S::heads), integer(1, 1024), kRefused,
       "The number of attention heads.", "preset"},
      {"model.kv_heads", field(kIn, &S::kv_heads), integer(1, 1024), kRefused,
       "The number of key and value heads.", "heads"},
      {"model.ffn", field(kIn, &S::ffn), integer(1, 1048576), kRefused, "The feed-forward width.",
       "4 * width"},
      {"model.vocab", field(kIn, &S::vocab), integer(1, 16777216), kRefused,
       "The number of token ids.", "the data's, or the preset's if larger"},
      {"model.context", field(kIn, &S::context), integer(1, 1048576), kRefused,
       "The number of positions, and so the longest sequence.",
       "preset, or train.seq_len if larger"},
      {"model.dropout", field(kIn, &S::dropout), kFraction, kAccepted,
       "The probability of dropping an activation.", "preset"},
      {"model.label_smoothing", field(kIn, &S::label_smoothing), kFraction, kAccepted,
       "The share of each training target that is spread over the other tokens.", "preset"},
      {"model.decoder_layers", field(kIn, &S::decoder_layers), integer(0, 1024), kRefused,
       "The decoder's blocks, in t5 and transformer. 0 is as many as the encoder's.", "preset"},
      {"model.head_size", field(kIn, &S::head_size), integer(0, 256), kRefused,
       "The width of an attention head. 0 is width / heads.", "preset"},
      {"model.activation", field(kIn, &S::activation, activation_names()), choice(activation_names),
       kRefused, "Of the feed-forward layers. gelu is the tanh form; swiglu and geglu are gated.",
       "preset"},
      {"model.norm_eps", field(kIn, &S::norm_eps), number(1e-30, 1), kRefused,
       "Added to the variance in each norm.", "preset"},
      {"model.tied", field(kIn, &S::tied), kFlag, kRefused,
       "Uses the table of embeddings as the output layer too.", "preset"},
      {"model.qkv_bias", field(kIn, &S::qkv_bias), kFlag, kRefused,
       "llama: gives queries, keys and values a bias, as in Qwen2.", "preset"},
      {"model.qk_norm", field(kIn, &S::qk_norm), kFlag, kRefused,
       "llama: normalizes each query and key, as in Qwen3.", "preset"},
      {"model.rope_theta", field(kIn, &S::rope_theta), number(1, 1e12), kRefused,
       "llama: the base of the rotary frequencies.", "preset"},
      {"model.rope_factor", field(kIn, &S::rope_factor), number(1, 1e6), kRefused,
       "llama: divides the slow frequencies, as in Llama 3. 1 is off.", "preset"},
      {"model.rope_low", field(kIn, &S::rope_low), positive(1e6), kRefused,
       "llama: a frequency with fewer turns than this in rope_context is slow.", "preset"},
      {"model.rope_high", field(kIn, &S::rope_high), positive(1e6), kRefused,
       "llama: one with more turns than this is unchanged. Those between are blended.", "preset"},
      {"model.rope_context", field(kIn, &S::rope_context), integer(1, 1048576), kRefused,
       "llama: the context before it was stretched.", "preset"},
      {"model.relative_buckets", field(kIn, &S::relative_buckets), integer(4, 128), kRefused,
       "t5: the number of distances that attention's bias tells apart.", "preset"},
      {"model.relative_distance", field(kIn, &S::relative_distance), integer(1, 1048576), kRefused,
       "t5: distances from this one on share a bias.", "preset"},
      {"model.scale_output", field(kIn, &S::scale_output), kFlag, kRefused,
       "t5: divides the output layer's input by the square root of the width.", "preset"},
  };
}

std::vector<Setting> data_section() {
  using S = DataSettings;
  constexpr auto kIn = &Settings::data;
  return {
      {"data.train", field(kIn, &S::train), kPaths, kByContent,
       "Text, token shards, JSON Lines, pairs or TFRecords: files, folders or globs. Ending each "
       "in "
       "@WEIGHT makes a mixture.",
       "required, unless data.problem"},
      {"data.eval", field(kIn, &S::eval), kPaths, kByContent, "Held-out data of the same kind."},
      {"data.eval_fraction", field(kIn, &S::eval_fraction), kFraction, kRefused,
       "The share of data.train, from its end, to hold out instead."},
      {"data.tokenizer", field(kIn, &S::tokenizer), kPath, kByContent,
       "How text becomes tokens: bytes, a model's folder, a tokenizer.json or a SentencePiece "
       "model.",
       "the model's, else the shards', else bytes"},
      {"data.raw", field(kIn, &S::raw), kFlag, kRefused,
       "Reads JSON Lines and pairs as plain bytes instead."},
      {"data.unchecked", field(kIn, &S::unchecked), kFlag, kRefused,
       "Takes files as earlier versions did: a glob in data.train may match those of data.eval, "
       "and binary files and tables in CSV are read as text."},
      {"data.problem", field(kIn, &S::problem), kText, kRefused,
       "A problem that supplies the examples; `troupe list problems` shows them."},
      {"data.eval_split", field(kIn, &S::eval_split, split_names()), choice(split_names), kRefused,
       "The problem's examples to evaluate. Those of test are like the training examples, but none "
       "of them."},
      {"data.dir", field(kIn, &S::dir), kPath, kByContent,
       "Where tokenized text and a problem's records are kept.", "RUN/data"},
  };
}

std::vector<Setting> train_section() {
  using S = TrainSettings;
  constexpr auto kIn = &Settings::train;
  return {
      {"train.steps", field(kIn, &S::steps), integer(1, 1e12), kAccepted,
       "The length of the run, which the schedule spans."},
      {"train.epochs", field(kIn, &S::epochs), number(0, 1e6), kAccepted,
       "The length in passes over the data instead, rounded up to whole steps. 0 is off."},
      {"train.stop_at", field(kIn, &S::stop_at), integer(0), kPerLaunch,
       "Saves and stops after this step, with the schedule unchanged. 0 is off."},
      {"train.batch_size", field(kIn, &S::batch_size), integer(1, 1048576), kAccepted,
       "Sequences a step, over all ranks.", "preset"},
      {"train.batch_tokens", field(kIn, &S::batch_tokens), integer(0, 1e9), kRefused,
       "For examples, instead: tokens a step, over all ranks, in sequences of like length. 0 is "
       "off.",
       "preset"},
      {"train.micro_batch_size", field(kIn, &S::micro_batch_size), integer(0, 1048576), kPerLaunch,
       "The most sequences that a rank works on at once. It changes memory and speed, and the "
       "result only by rounding. 0 chooses a size that fits in memory."},
      {"train.seq_len", field(kIn, &S::seq_len), integer(1, 1048576), kRefused,
       "Targets in each sequence. Longer examples are left out of training, and counted.",
       "preset or model.context; less if the examples are short"},
      {"train.precision", field(kIn, &S::precision, precision_names()), choice(precision_names),
       kAccepted,
       "Of activations and working weights. auto takes bf16 where the device is fast at it. int8 "
       "(CPUs with AVX-512 VNNI) and fp8 (Hopper and later) are bf16 with 8-bit matrix products in "
       "training."},
      {"train.recompute", field(kIn, &S::recompute), kFlag, kPerLaunch,
       "Runs each block again in backward instead of keeping its activations."},
      {"train.eval_every", field(kIn, &S::eval_every), integer(0), kAccepted,
       "Steps between evaluations. The last step is always evaluated; 0 evaluates no other."},
      {"train.eval_steps", field(kIn, &S::eval_steps), integer(0, 1e12), kAccepted,
       "The most batches that an evaluation scores, from the start of the data. 0 is all."},
      {"train.metric", field(kIn, &S::metric, metric_names()), choice(metric_names), kAccepted,
       "What makes an evaluation the best, for checkpoint.keep_best, RUN@best and train.patience."},
      {"train.patience", field(kIn, &S::patience), integer(0), kAccepted,
       "Ends the run after this many evaluations in a row without a new best. 0 is off."},
  };
}

std::vector<Setting> optimizer_section() {
  using S = OptimizerSettings;
  constexpr auto kIn = &Settings::optimizer;
  return {
      {"optimizer.name", field(kIn, &S::name, optimizer_names()), choice(optimizer_names), kRefused,
       "The update rule. muon is for the hidden matrices, and leaves the rest to adamw.",
       "preset, or adamw"},
      {"optimizer.lr", field(kIn, &S::lr), number(0, kLargestFloat), kAccepted,
       "The peak learning rate.", "preset"},
      {"optimizer.min_lr", field(kIn, &S::min_lr), number(0), kAccepted,
       "The rate at which a decay ends.", "preset, or lr / 10; 0 for noam"},
      {"optimizer.schedule", field(kIn, &S::schedule, schedule_names()), choice(schedule_names),
       kAccepted,
       "What follows the linear warm-up. wsd holds the peak and then decays linearly; noam "
       "decays as the inverse square root of the step.",
       "preset, or cosine"},
      {"optimizer.warmup_steps", field(kIn, &S::warmup_steps), integer(0, 1e12), kAccepted,
       "Steps over which the rate rises to its peak.",
       "steps / 20, at most 2000; 0 for constant, 100 for noam"},
      {"optimizer.decay_steps", field(kIn, &S::decay_steps), integer(0, 1e12), kAccepted,
       "The length of the decay. 0 is the rest of the run for cosine and linear, and its last "
       "fifth for wsd."},
      {"optimizer.beta1", field(kIn, &S::beta1), kFraction, kAccepted,
       "The decay of the gradient's running mean."},
      {"optimizer.beta2", field(kIn, &S::beta2), kFraction, kAccepted,
       "The decay of the squared gradient's running mean."},
      {"optimizer.eps", field(kIn, &S::eps), number(1e-30, 1), kAccepted,
       "Added to the update's denominator."},
      {"optimizer.weight_decay", field(kIn, &S::weight_decay), number(0, 1e6), kAccepted,
       "Decoupled decay of matrices. Biases and norm gains have none."},
      {"optimizer.clip", field(kIn, &S::clip), number(0, kLargestFloat), kAccepted,
       "The bound on the gradient's global norm. 0 is off."},
      {"optimizer.muon_momentum", field(kIn, &S::muon_momentum), kFraction, kAccepted,
       "muon: the decay of a hidden matrix's Nesterov momentum.", "preset, or 0.95"},
      {"optimizer.muon_scale", field(kIn, &S::muon_scale), positive(1e6), kAccepted,
       "muon: the root mean square of a hidden matrix's update, as a multiple of the rate."},
      {"optimizer.muon_iterations", field(kIn, &S::muon_iterations), integer(1, 32), kAccepted,
       "muon: the Newton-Schulz iterations that orthogonalize an update."},
  };
}

std::vector<Setting> checkpoint_section() {
  using S = CheckpointSettings;
  constexpr auto kIn = &Settings::checkpoint;
  return {
      {"checkpoint.every_steps", field(kIn, &S::every_steps), integer(0), kAccepted,
       "Saves at multiples of this step. 0 is off. The last step is always saved."},
      {"checkpoint.every_minutes", field(kIn, &S::every_minutes), number(0, 1e6), kAccepted,
       "Saves this long after the previous save. 0 is off."},
      {"checkpoint.keep", field(kIn, &S::keep), integer(1), kAccepted,
       "How many of the newest checkpoints stay. Pinned ones come on top."},
      {"checkpoint.keep_best", field(kIn, &S::keep_best), integer(0), kAccepted,
       "Also keeps this many with the best train.metric."},
      {"checkpoint.keep_every", field(kIn, &S::keep_every), integer(0), kAccepted,
       "Also keeps those at multiples of this step. 0 is off."},
      {"checkpoint.keep_dataset", field(kIn, &S::keep_dataset), integer(0), kAccepted,
       "How many of the newest checkpoints keep their train_ds files. 0 is all."},
      {"checkpoint.delete_old_dirs", field(kIn, &S::delete_old_dirs), kFlag, kAccepted,
       "Removes the workers' directories once their shards are merged."},
      {"checkpoint.buffer_mb", field(kIn, &S::buffer_mb), integer(0, 16777216), kPerLaunch,
       "The most MiB of state that a rank copies so that training need not wait for a save. "
       "0 leaves it to the memory plan."},
  };
}

std::vector<Setting> parallel_section() {
  using S = ParallelSettings;
  constexpr auto kIn = &Settings::parallel;
  return {
      {"parallel.shard", field(kIn, &S::shard, sharding_names()), choice(sharding_names),
       kPerLaunch,
       "optimizer shares out master weights and optimizer state; full also shares out working "
       "weights and gradients between blocks."},
      {"parallel.timeout_s", field(kIn, &S::timeout_s), positive(1e9), kPerLaunch,
       "Seconds that a rank may be silent, or a save or a GPU make no progress."},
  };
}

std::vector<Setting> debug_section() {
  using S = DebugSettings;
  constexpr auto kIn = &Settings::debug;
  return {
      {"debug.on_nan", field(kIn, &S::on_nan, on_nan_names()), choice(on_nan_names), kAccepted,
       "What follows the report on a step that is not finite: save and stop, or skip its batch."},
      {"debug.watch", field(kIn, &S::watch), kText, kPerLaunch,
       "The tensors to dump: name patterns with commas between them. Empty is none."},
      {"debug.watch_every", field(kIn, &S::watch_every), integer(1), kPerLaunch,
       "Dumps the watched tensors at multiples of this step."},
      {"debug.max_dump_mb", field(kIn, &S::max_dump_mb), integer(1, 1048576), kAccepted,
       "The most MiB in a dump. Older dumps of debug.watch go, to keep all dumps within it too."},
  };
}

/// Looks at the key alone first, so that "lr" and "train.lr" both lead to "optimizer.lr".
std::string nearest_setting(std::string_view name) {
  for (const std::string_view chief :
       {"run.dir", "model.hparams", "data.train", "optimizer.name"}) {
    if (name == chief.substr(0, chief.find('.'))) return std::string(chief);
  }
  const std::string_view key = name.substr(name.rfind('.') + 1);
  Names all;
  Names same_key;
  Names keys;
  for (const Setting& setting : settings_table()) {
    all.emplace_back(setting.name);
    keys.emplace_back(setting.key());
    if (setting.key() == key) same_key.emplace_back(setting.name);
  }
  if (!same_key.empty()) return nearest(name, same_key);
  if (key.size() < name.size()) return nearest(name, all);
  return all.at(std::ranges::find(keys, nearest(key, keys)) - keys.begin());
}

}  // namespace

const std::vector<Setting>& settings_table() {
  static const std::vector<Setting> table = [] {
    std::vector<Setting> all;
    for (const auto& section :
         {run_section(), model_section(), data_section(), train_section(), optimizer_section(),
          checkpoint_section(), parallel_section(), debug_section()}) {
      all.insert(all.end(), section.begin(), section.end());
    }
    return all;
  }();
  return table;
}

const Setting& find_setting(std::string_view name) {
  const auto found = std::ranges::find(settings_table(), name, &Setting::name);
  if (found != settings_table().end()) return *found;
  if (name == "kind")
    throw InputError("kind belongs in a cluster file, which is for troupe launch");
  throw InputError(
      fmt::format("unknown setting {:?}; did you mean '{}'?", name, nearest_setting(name)));
}

}  // namespace troupe::training
