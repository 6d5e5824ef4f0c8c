// How the settings that a launch leaves out get their values: from the checkpoint that it starts
// from, else from the preset, the data or other settings, else from the initializers in Settings.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

#include "core/error.h"
#include "data/corpus.h"
#include "data/problems/problem.h"
#include "training/settings_defaults.h"
#include "training/settings_request.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

using compute::ScheduleKind;

bool carries_over(const Setting& setting, const Draft& draft, const Origin& origin) {
  if (origin.kind == Origin::Kind::kScratch || draft.decided.contains(setting.name)) return false;
  if (origin.kind == Origin::Kind::kWeights) {
    const bool other_preset = draft.decided.contains("model.hparams") &&
                              draft.settings.model.hparams != origin.settings.model.hparams;
    if (origin.pretrained && setting.name == "model.dropout") return true;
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

void check_model(Settings& settings, std::vector<std::string>& problems) {
  try {
    const compute::ModelConfig config = compute::resolve(model_config(settings));
    settings.model.kv_heads = config.kv_heads > 0 ? config.kv_heads : config.heads;
    settings.model.ffn = config.ffn;
  } catch (const InputError& error) {
    problems.emplace_back(error.what());
  }
  if (settings.train.seq_len > settings.model.context) {
    // Only gpt2 has weights for each position.
    const char* way_out = settings.model.name == "gpt2" ? "" : ", unless you raise model.context";
    problems.push_back(fmt::format(
        "train.seq_len = {0} is longer than model.context = {1}; the nearest that works is {1}{2}",
        settings.train.seq_len, settings.model.context, way_out));
  }
}

void check_batch(const TrainSettings& train, std::vector<std::string>& problems) {
  if (train.batch_tokens > 0 && train.batch_size != ceil_div(train.batch_tokens, train.seq_len)) {
    problems.emplace_back(
        "train.batch_size and train.batch_tokens both give the size of a step; choose one (a "
        "resume "
        "keeps the checkpoint's train.batch_tokens)");
  } else if (static_cast<double>(train.batch_size) > find_setting("train.batch_size").domain.max) {
    problems.push_back(
        fmt::format("train.batch_tokens = {} makes too many sequences a step", train.batch_tokens));
  }
  constexpr std::int64_t kMostTokens = std::numeric_limits<std::int32_t>::max();
  if (train.batch_size * train.seq_len > kMostTokens) {
    problems.push_back(fmt::format(
        "train.batch_size = {} makes a step of over {} tokens; the nearest that works is {}",
        train.batch_size, kMostTokens, kMostTokens / train.seq_len));
  }
}

void check_epochs(const TrainSettings& train, std::int64_t rows, const Origin& origin,
                  std::vector<std::string>& problems) {
  if (train.epochs == 0) return;
  if (origin.kind == Origin::Kind::kCheckpoint &&
      origin.settings.train.batch_size != train.batch_size) {
    problems.emplace_back(
        "train.epochs cannot span a change of train.batch_size; give the run's length in "
        "train.steps");
  } else if (const auto steps = steps_in_epochs(train, rows); steps != train.steps) {
    problems.push_back(
        fmt::format("train.epochs = {} makes {} steps, but train.steps = {}; give only one of them",
                    train.epochs, steps, train.steps));
  }
}

void check_recipe(const OptimizerSettings& optimizer, std::vector<std::string>& problems) {
  if (optimizer.schedule != ScheduleKind::kConstant && optimizer.min_lr > optimizer.lr) {
    problems.push_back(
        fmt::format("optimizer.min_lr = {} is above optimizer.lr = {}; lower it (a resume keeps "
                    "the checkpoint's)",
                    optimizer.min_lr, optimizer.lr));
  }
  if (optimizer.schedule == ScheduleKind::kNoam && optimizer.warmup_steps == 0) {
    problems.emplace_back("the noam schedule needs optimizer.warmup_steps of at least 1");
  }
}

void check_held_out(const Settings& settings, bool has_held_out,
                    std::vector<std::string>& problems) {
  if (!settings.data.eval.empty() && settings.data.eval_fraction > 0) {
    problems.emplace_back("data.eval and data.eval_fraction both give held-out data; choose one");
  }
  if (settings.data.eval_split != data::EvalSplit::kDev && settings.data.problem.empty()) {
    problems.emplace_back("data.eval_split needs a data.problem");
  }
  if (has_held_out) return;
  if (settings.train.patience > 0) {
    problems.emplace_back("train.patience needs data.eval or data.eval_fraction");
  } else if (settings.checkpoint.keep_best > 0) {
    problems.emplace_back("checkpoint.keep_best needs data.eval or data.eval_fraction");
  }
}

/// Returns the settings, with the model's derived sizes.
Settings checked(const Draft& draft, bool has_held_out, std::vector<std::string> problems = {}) {
  Settings settings = draft.settings;
  check_model(settings, problems);
  check_batch(settings.train, problems);
  check_recipe(settings.optimizer, problems);
  check_held_out(settings, has_held_out, problems);
  refuse_if_any(problems);
  return settings;
}

/// All that can be settled without the data.
Draft begin_draft(const Draft& given, const Origin& origin) {
  Draft draft = carry_over(given, origin);
  // First, or a changed size would be blamed on the sizes that carried over.
  if (origin.kind == Origin::Kind::kCheckpoint) check_resume(origin.settings, draft.settings);
  if (!draft.settings.data.problem.empty()) {
    std::ignore = data::problems().find(draft.settings.data.problem);
  }
  const bool has_weights =
      origin.kind == Origin::Kind::kWeights || !given.settings.model.init_from.empty();
  draft.fine_tunes = has_weights && (origin.pretrained || !origin.tokenizer.empty());
  draft.choose_model();
  return draft;
}

/// With 0 or nothing for what the data is to decide.
data::DatasetOptions options_to_open(const Draft& draft, const Draft& given, const Origin& origin) {
  data::DatasetOptions options = dataset_options(draft.settings);
  options.pretrained = origin.pretrained;
  if (!draft.decided.contains("model.vocab")) options.vocab = 0;
  if (!draft.decided.contains("data.tokenizer")) options.tokenizer.clear();
  const bool is_the_models = !given.decided.contains("data.tokenizer") ||
                             (origin.kind == Origin::Kind::kCheckpoint &&
                              options.tokenizer == origin.settings.data.tokenizer);
  if (is_the_models && !origin.tokenizer.empty()) options.tokenizer = origin.tokenizer;
  return options;
}

/// What differs from the values that the request would come to in a run of the same model and data
/// without a checkpoint.
std::vector<std::string> describe_carried(const Draft& draft, Draft fresh, const DataFacts& facts) {
  for (const Setting& setting : settings_table()) {
    if (setting.on_resume != OnResume::kRefused) continue;
    setting.field.set(fresh.settings, setting.field.get(draft.settings));
    fresh.decided.emplace(setting.name);
  }
  fresh.fine_tunes = draft.fine_tunes;
  fresh.choose_model();
  fresh.choose_recipe(facts);

  std::vector<std::string> kept;
  for (const Setting& setting : settings_table()) {
    const Value value = setting.field.get(draft.settings);
    if (setting.on_resume == OnResume::kAccepted && value != setting.field.get(fresh.settings)) {
      kept.push_back(fmt::format("{} = {}", setting.name, to_toml(value)));
    }
  }
  if (kept.empty()) return {};
  return {fmt::format("kept from the checkpoint: {}", fmt::join(kept, ", "))};
}

void note_surprises(const Draft& given, const Origin& origin, Experiment& experiment) {
  const Settings& settings = experiment.settings;
  const OptimizerSettings& asked = given.settings.optimizer;
  const OptimizerSettings plain;
  if (settings.optimizer.name == compute::OptimizerKind::kAdafactor &&
      (asked.beta1 != plain.beta1 || asked.beta2 != plain.beta2 || asked.eps != plain.eps)) {
    experiment.notes.emplace_back("adafactor does not use optimizer.beta1, beta2 or eps");
  }
  if (settings.optimizer.name != compute::OptimizerKind::kMuon &&
      (asked.muon_momentum != plain.muon_momentum || asked.muon_scale != plain.muon_scale ||
       asked.muon_iterations != plain.muon_iterations)) {
    experiment.notes.emplace_back("the optimizer.muon_ settings need optimizer.name=muon");
  }
  if (origin.pretrained && !given.decided.contains("data.tokenizer") &&
      experiment.dataset.tokenizer().is_bytes()) {
    experiment.notes.emplace_back(
        "model.init_from has no tokenizer, so any text is read as bytes; data.tokenizer gives one");
  }
}

}  // namespace

Experiment SettingsRequest::resolve(FileSystem& fs, const Origin& origin,
                                    const data::Crew& crew) const {
  const Draft given{given_, given_names_};
  Draft draft;
  // A first check, so that a mistake neither waits for the data nor leaves any behind.
  data::on_all_ranks(crew, [&] {
    draft = begin_draft(given, origin);
    draft.choose_sizes({});
    draft.choose_recipe({});
    checked(draft, has_held_out_data(draft.settings));
    return std::string();
  });

  data::DatasetOptions options = options_to_open(draft, given, origin);
  options.crew = crew;
  data::Corpus corpus = data::open_corpus(fs, options);
  if (!draft.decided.contains("data.tokenizer"))
    draft.settings.data.tokenizer = corpus.tokenizer.name();
  DataFacts facts{corpus.vocab, corpus.longest_example(), corpus.trains_on_a_stream()};
  draft.choose_sizes(facts);
  data::Dataset dataset(std::move(corpus), dataset_options(draft.settings));
  facts.rows = dataset.train().row_count();
  draft.choose_recipe(facts);

  std::vector<std::string> problems;
  check_epochs(draft.settings.train, facts.rows, origin, problems);
  Experiment experiment{checked(draft, dataset.eval() != nullptr, problems), std::move(dataset)};
  if (origin.kind == Origin::Kind::kCheckpoint)
    experiment.notes = describe_carried(draft, given, facts);
  const std::vector<std::string>& on_data = experiment.dataset.notes();
  experiment.notes.insert(experiment.notes.end(), on_data.begin(), on_data.end());
  if (draft.gave_up_muon) {
    experiment.notes.emplace_back(
        "the optimizer's settings are taken to be adamw's; optimizer.name=muon keeps the preset's "
        "muon");
  }
  note_surprises(given, origin, experiment);
  return experiment;
}

Settings SettingsRequest::resolve_without_data(FileSystem& fs, const Origin& origin) const {
  const Draft given{given_, given_names_};
  Draft draft = begin_draft(given, origin);
  // Enough rows for the largest batch that fine-tuning picks.
  const DataFacts facts{.vocab = data::foreseen_vocab(fs, options_to_open(draft, given, origin)),
                        .rows = 1'000'000};
  draft.choose_sizes(facts);
  draft.choose_recipe(facts);
  return checked(draft, /*has_held_out=*/true);
}

data::DatasetOptions dataset_options(const Settings& settings) {
  const DataSettings& data = settings.data;
  const Path dir = data.dir.empty() ? Path(settings.run.dir) / kDataFolder : Path(data.dir);
  return {.train = data.train,
          .eval = data.eval,
          .eval_fraction = data.eval_fraction,
          .seq_len = settings.train.seq_len,
          .seed = static_cast<std::uint64_t>(settings.run.seed),
          .vocab = settings.model.vocab,
          .problem = data.problem,
          .eval_split = data.eval_split,
          .tokenizer = data.tokenizer,
          .raw = data.raw,
          .unchecked = data.unchecked,
          .dir = dir,
          .run = settings.run.dir,
          .outputs = {settings.run.dir, dir},
          .model = settings.model.name,
          .has_encoder = compute::has_encoder(settings.model.name),
          .context = settings.model.context,
          .batch_tokens = settings.train.batch_tokens};
}

}  // namespace troupe::training
