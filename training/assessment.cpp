#include "training/assessment.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "training/data_state.h"
#include "training/hub/saved_model.h"
#include "training/open_data.h"
#include "training/together.h"

namespace troupe::training {
namespace {

constexpr auto kSettingsTaken =
    std::to_array<std::string_view>({"data.eval",          "data.train",
                                     "data.eval_fraction", "data.eval_split",
                                     "data.problem",       "data.tokenizer",
                                     "data.raw",           "data.unchecked",
                                     "data.dir",           "model.context",
                                     "train.seq_len",      "train.batch_size",
                                     "train.batch_tokens", "train.micro_batch_size",
                                     "train.eval_steps",   "train.precision",
                                     "run.device",         "run.threads",
                                     "run.share_gpu",      "parallel.shard",
                                     "parallel.timeout_s"});

bool is_taken(std::string_view name) { return std::ranges::count(kSettingsTaken, name) > 0; }

void refuse_other_settings(const Settings& given) {
  for (const SettingChange& change : compare({}, given)) {
    if (is_taken(change.name)) continue;
    throw InputError(fmt::format("{} has no bearing on an evaluation, which takes {}", change.name,
                                 assessment_settings()));
  }
}

bool gives_files(const Settings& given) {
  return !given.data.eval.empty() || given.data.eval_fraction > 0;
}

Settings combine(Settings saved, const SettingsRequest& request) {
  const Settings& given = request.given();
  saved.run = given.run;
  saved.parallel = given.parallel;
  saved.train.micro_batch_size = 0;
  saved.train.eval_steps = 0;
  if (given.train.batch_size > 0) saved.train.batch_tokens = 0;
  if (gives_files(given) || !given.data.problem.empty()) {
    saved.data.eval.clear();
    saved.data.eval_fraction = 0;
  }
  if (!given.data.problem.empty()) saved.data.train.clear();
  Values values = request.given_values();
  std::erase_if(values, [](const auto& item) { return !is_taken(item.first); });
  if (given.train.precision == Precision::kAuto) values.erase("train.precision");
  if (!gives_files(given)) values.erase("data.eval_fraction");
  assign(saved, values);
  if (saved.train.seq_len > saved.model.context) {
    throw InputError(fmt::format("train.seq_len = {} is longer than the model's context of {}",
                                 saved.train.seq_len, saved.model.context));
  }
  return saved;
}

}  // namespace

Assessment assess(FileSystem& fs, compute::Communicator& communicator, const std::string& model,
                  const SettingsRequest& request) {
  together(communicator, [&] { refuse_other_settings(request.given()); });
  SavedModel saved = find_model(fs, communicator, model);
  const Values given = request.given_values();
  data::Fingerprint expected;
  together(communicator, [&] {
    check_context(saved, request.given().model.context);
    if (given.contains("data.tokenizer")) {
      std::ignore = tokenizer_of(fs, saved, request.given().data.tokenizer, "data.tokenizer");
    }
    if (!saved.metadata && !given.contains("train.precision")) {
      // Merely rounding GPT-2's output layer to bf16 can move its perplexity by 2%.
      saved.settings.train.precision = Precision::kFp32;
    }
    saved.settings = combine(saved.settings, request);
    if (saved.metadata) expected = parse_data_state(saved.metadata->data_state, model).fingerprint;
  });
  if (gives_files(request.given()) || given.contains("data.problem") ||
      given.contains("data.eval_split")) {
    expected.eval.clear();
  }
  if (!saved.metadata && !given.contains("data.tokenizer")) saved.settings.data.tokenizer.clear();
  const Path tokenizer = given.contains("data.tokenizer") ? Path() : saved.tokenizer;
  const auto held_out =
      open_held_out(fs, communicator, saved.settings, saved.folder, tokenizer, expected);

  const std::unique_ptr<compute::Backend> backend = open_backend(communicator, saved.settings);
  const std::unique_ptr<LocalModel> weights = load_model(fs, communicator, *backend, saved);
  Assessment assessment{saved.folder, {}, *evaluate(*weights, *held_out, saved.settings.train)};
  if (saved.metadata) assessment.step = saved.metadata->step;
  return assessment;
}

std::string assessment_settings() { return fmt::format("{}", fmt::join(kSettingsTaken, ", ")); }

}  // namespace troupe::training
