// A run's settings. The initializers here are the defaults; settings_table.cpp gives each setting
// its name, range, help text and rule on resume. settings_request.h makes them from a command line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compute/device.h"
#include "compute/learner.h"
#include "compute/models/model_config.h"
#include "compute/optim/schedule.h"
#include "core/metrics.h"
#include "training/settings_value.h"

namespace troupe::data {
enum class EvalSplit : std::uint8_t;
}

namespace troupe::training {

/// The last two are bf16, with 8-bit matrix products in training.
enum class Precision : std::uint8_t { kAuto, kFp32, kBf16, kInt8, kFp8 };

struct RunSettings {
  std::string dir = "out";
  std::int64_t seed = 0;
  compute::DeviceChoice device = compute::DeviceChoice::kAuto;
  /// 0 follows the cores that the rank has.
  std::int64_t threads = 0;
  bool share_gpu = false;
  /// An address, or empty for loopback when all ranks share a host.
  std::string listen;
  /// Seconds from launch; 0 is none.
  double time_limit = 0;
  std::string branch_from;

  bool operator==(const RunSettings&) const = default;
};

struct ModelSettings : compute::ModelConfig {
  std::string hparams = "tiny";
  std::string init_from;

  bool operator==(const ModelSettings&) const = default;
};

struct DataSettings {
  std::vector<std::string> train;
  std::vector<std::string> eval;
  double eval_fraction = 0;
  std::string tokenizer = "bytes";
  std::string problem;
  /// Where token shards and a problem's records are kept. Empty is a folder in `run.dir`.
  std::string dir;
  data::EvalSplit eval_split{};
  bool raw = false;
  bool unchecked = false;

  bool operator==(const DataSettings&) const = default;
};

struct TrainSettings {
  /// The length of the run, also when `epochs` decided it.
  std::int64_t steps = 2000;
  double epochs = 0;
  /// 0 is never.
  std::int64_t stop_at = 0;
  std::int64_t batch_size = 0;
  /// Bounds a step's examples by their tokens instead; 0 is off. `batch_size` is then the number of
  /// sequences of `seq_len` that hold as many.
  std::int64_t batch_tokens = 0;
  /// 0 leaves it to the trainer.
  std::int64_t micro_batch_size = 0;
  std::int64_t seq_len = 0;
  Precision precision = Precision::kAuto;
  bool recompute = false;
  /// The last step is always evaluated; 0 evaluates no other.
  std::int64_t eval_every = 500;
  /// The most global batches that an evaluation scores; 0 is all.
  std::int64_t eval_steps = 0;
  /// What "best" means, for `checkpoint.keep_best`, RUN@best and `patience`.
  Metric metric = Metric::kLoss;
  /// Ends the run after this many evaluations in a row that are not the best so far; 0 is off.
  std::int64_t patience = 0;

  bool operator==(const TrainSettings&) const = default;
};

struct OptimizerSettings {
  compute::OptimizerKind name = compute::OptimizerKind::kAdamW;
  double lr = 0;
  double min_lr = 0;
  compute::ScheduleKind schedule = compute::ScheduleKind::kCosine;
  std::int64_t warmup_steps = 0;
  std::int64_t decay_steps = 0;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip = 1;
  double muon_momentum = 0.95;
  double muon_scale = 0.2;
  std::int64_t muon_iterations = 5;

  bool operator==(const OptimizerSettings&) const = default;
};

struct CheckpointSettings {
  /// 0 turns either off. The last step is always saved.
  std::int64_t every_steps = 0;
  double every_minutes = 5;
  /// At least 1.
  std::int64_t keep = 3;
  std::int64_t keep_best = 0;
  /// Also keeps the steps that are multiples of it; 0 is off.
  std::int64_t keep_every = 0;
  /// How many of the newest checkpoints keep their train_ds files; 0 is all.
  std::int64_t keep_dataset = 0;
  bool delete_old_dirs = true;
  /// The bound on each rank's copy buffer, in MiB; 0 leaves it to the device.
  std::int64_t buffer_mb = 0;

  bool operator==(const CheckpointSettings&) const = default;
};

struct ParallelSettings {
  compute::Sharding shard = compute::Sharding::kOptimizer;
  double timeout_s = 600;

  bool operator==(const ParallelSettings&) const = default;
};

enum class OnNan : std::uint8_t { kStop, kSkip };

struct DebugSettings {
  OnNan on_nan = OnNan::kStop;
  /// Name patterns with commas between them. Empty dumps nothing.
  std::string watch;
  std::int64_t watch_every = 1;
  std::int64_t max_dump_mb = 512;

  bool operator==(const DebugSettings&) const = default;
};

/// Once resolved, every value is in range and all that follows from a preset, the data or another
/// setting is filled in. Only "auto" choices and the sizes whose 0 says so are left to the machine.
struct Settings {
  RunSettings run;
  ModelSettings model;
  DataSettings data;
  TrainSettings train;
  OptimizerSettings optimizer;
  CheckpointSettings checkpoint;
  ParallelSettings parallel;
  DebugSettings debug;

  bool operator==(const Settings&) const = default;
};

void assign(Settings& settings, const Values& values);
bool has_held_out_data(const Settings& settings);

/// The rows of a data::BatchSource that a step takes: sequences, or tokens.
inline std::int64_t batch_rows(const TrainSettings& train) {
  return train.batch_tokens > 0 ? train.batch_tokens : train.batch_size;
}
/// The rows that are as much work as a sequence of `seq_len`.
inline std::int64_t rows_per_sequence(const TrainSettings& train) {
  return train.batch_tokens > 0 ? train.seq_len : 1;
}

inline const compute::ModelConfig& model_config(const Settings& settings) { return settings.model; }
compute::Schedule schedule(const Settings& settings);
compute::DeviceOptions device_options(const Settings& settings);
/// `precision` is what `train.precision` comes to on the device.
compute::LearnerOptions learner_options(const Settings& settings, DType precision);
/// What those options come to, as a value of `train.precision`.
std::string_view precision_name(const compute::LearnerOptions& options);

/// Every setting as TOML, for RUN/config.toml and for checkpoints. It also works as a CONFIG.toml.
std::string to_toml(const Settings& settings);
/// The exact inverse of `to_toml`. Throws InputError that names `source`.
Settings from_toml(std::string_view text, const std::string& source);

struct SettingChange {
  /// As in "train.steps".
  std::string name;
  /// As in "train.steps: 20 -> 40".
  std::string description;
  /// Whether a run may go on after this change.
  bool accepted = false;
};

/// The settings that differ, apart from those that only say where things are (`run.dir`,
/// `data.train`, the `_from` settings). Data is judged by data::check_same_data.
std::vector<SettingChange> compare(const Settings& before, const Settings& now);

/// Throws InputError that lists every refused change. Else returns the changes to announce.
std::vector<std::string> check_resume(const Settings& before, const Settings& now);

/// Every setting with its default and meaning, for `--help`.
std::string settings_help();
/// The same as docs/settings.md.
std::string settings_page();

}  // namespace troupe::training
