#include "training/assessment.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "training/origins.h"
#include "training/together.h"

namespace troupe::training {
namespace {

constexpr auto kSettingsTaken = std::to_array<std::string_view>(
    {"data.eval", "data.train", "data.eval_fraction", "train.seq_len", "train.batch_size",
     "train.micro_batch_size", "train.eval_steps", "train.precision", "run.device", "run.threads",
     "run.share_gpu", "parallel.shard", "parallel.timeout_s"});

void refuse_other_settings(const Settings& given) {
  for (const SettingChange& change : compare({}, given)) {
    if (std::ranges::count(kSettingsTaken, change.name) > 0) continue;
    throw InputError(fmt::format("{} has no bearing on an evaluation, which takes {}", change.name,
                                 assessment_settings()));
  }
}

bool gives_held_out(const Settings& given) {
  return !given.data.eval.empty() || given.data.eval_fraction > 0;
}

Settings combine(Settings saved, const Settings& given) {
  saved.run = given.run;
  saved.parallel = given.parallel;
  saved.train.micro_batch_size = given.train.micro_batch_size;
  saved.train.eval_steps = given.train.eval_steps;
  if (given.train.batch_size > 0) saved.train.batch_size = given.train.batch_size;
  if (given.train.seq_len > 0) saved.train.seq_len = given.train.seq_len;
  if (given.train.precision != Precision::kAuto) saved.train.precision = given.train.precision;
  if (!given.data.train.empty()) saved.data.train = given.data.train;
  if (gives_held_out(given)) {
    saved.data.eval = given.data.eval;
    saved.data.eval_fraction = given.data.eval_fraction;
  }
  if (saved.train.seq_len > saved.model.context) {
    throw InputError(fmt::format("train.seq_len = {} is longer than the model's context of {}",
                                 saved.train.seq_len, saved.model.context));
  }
  return saved;
}

std::unique_ptr<data::BatchSource> open_data(FileSystem& fs, const Settings& settings,
                                             const data::Fingerprint& expected) {
  auto source = data::open_held_out(fs,
                                    {.train = settings.data.train,
                                     .eval = settings.data.eval,
                                     .eval_fraction = settings.data.eval_fraction,
                                     .seq_len = settings.train.seq_len,
                                     .vocab = settings.model.vocab},
                                    expected);
  if (!source) throw InputError("the model's run held no data out; give some with data.eval=FILE");
  return source;
}

}  // namespace

Assessment assess(FileSystem& fs, compute::Communicator& communicator, const std::string& model,
                  const SettingsRequest& request) {
  const Source source = find_source(fs, communicator, model);
  Assessment assessment{.checkpoint = source.checkpoint};
  Settings settings;
  std::unique_ptr<data::BatchSource> held_out;
  together(communicator, [&] {
    refuse_other_settings(request.given());
    if (source.checkpoint.empty()) {
      throw InputError(model + " is not a checkpoint that troupe wrote, so its model is unknown");
    }
    const checkpoint::Metadata metadata = checkpoint::read_metadata(fs, source.checkpoint);
    assessment.step = metadata.step;
    settings = combine(saved_settings(metadata, source.checkpoint), request.given());
    data::Fingerprint expected = parse_data_state(metadata.data_state, model).fingerprint;
    if (gives_held_out(request.given())) expected.eval.clear();
    held_out = open_data(fs, settings, expected);
  });

  const std::unique_ptr<compute::Backend> backend = open_backend(communicator, settings);
  LocalModel weights(communicator, *backend, settings);
  weights.load_weights(fs, source.prefix);
  assessment.score = *evaluate(weights, *held_out, settings.train);
  return assessment;
}

std::string assessment_settings() { return fmt::format("{}", fmt::join(kSettingsTaken, ", ")); }

}  // namespace troupe::training
