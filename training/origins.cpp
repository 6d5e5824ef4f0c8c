#include "training/origins.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "checkpoint/catalog.h"
#include "training/hub/saved_model.h"
#include "training/open_data.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"
#include "training/together.h"

namespace troupe::training {
namespace {

Experiment resolve(const Launch& launch, const Origin& origin) {
  std::optional<Experiment> experiment;
  const data::Crew crew = crew_of(launch.communicator, launch.request.given().run.threads);
  together(launch.communicator,
           [&] { experiment = launch.request.resolve(launch.fs, origin, crew); });
  return std::move(*experiment);
}

/// The start of the data, which every rank must see alike.
DataState survey(const Launch& launch, const data::Dataset& dataset) {
  DataState data;
  together(launch.communicator, [&] { data.fingerprint = dataset.fingerprint(); });
  check_ranks_agree(launch.communicator, "the ranks read different data", to_text(data));
  return data;
}

/// A run, a checkpoint or a TensorFlow bundle that a user named.
struct Source {
  Path prefix;
  /// Empty unless troupe wrote it.
  Path checkpoint;
};

/// Rank 0 looks, so that all get the same one although a live run may be adding checkpoints.
Source find_source(const Launch& launch, const std::string& name) {
  checkpoint::Location location;
  const std::string prefix = from_first_rank(launch.communicator, [&] {
    location = locate_checkpoint(launch.fs, name);
    return location.prefix.string();
  });
  return {prefix,
          launch.communicator.broadcast(location.has_metadata ? location.folder.string() : "")};
}

bool is_hub_folder(const Launch& launch, const std::string& name) {
  const auto look = [&] { return names_hub_folder(launch.fs, name) ? "yes" : ""; };
  return !from_first_rank(launch.communicator, look).empty();
}

Origin origin_of(const SavedModel& model, Origin::Kind kind) {
  return {kind, model.settings, model.tokenizer, /*pretrained=*/!model.metadata};
}

struct SavedRun : SavedModel {
  DataState data;
};

SavedRun read_saved_run(const Launch& launch, const Path& folder) {
  SavedRun saved;
  together(launch.communicator, [&] {
    saved = {read_checkpoint(launch.fs, folder)};
    saved.data = parse_data_state(saved.metadata->data_state, folder.string());
  });
  return saved;
}

void check_length(const SavedRun& saved, const TrainSettings& train) {
  const std::int64_t step = saved.metadata->step;
  if (train.epochs > 0 && saved.settings.train.epochs == 0 &&
      saved.data.position != step * batch_rows(train)) {
    throw InputError(
        "train.epochs cannot count from a run that has changed its batch size or skipped batches; "
        "give the run's length in train.steps");
  }
  if (train.steps < step) {
    throw InputError(
        fmt::format("the checkpoint is at step {}, so train.steps={} leaves nothing to do; give a "
                    "larger number",
                    step, train.steps));
  }
}

/// A longer run or another schedule moves the rate, although no setting of the rate has changed.
void note_jump_in_rate(const SavedRun& saved, const Settings& now,
                       std::vector<std::string>& notes) {
  const std::int64_t next = saved.metadata->step + 1;
  const double before = compute::learning_rate(schedule(saved.settings), next);
  const double after = compute::learning_rate(schedule(now), next);
  if (std::abs(after - before) <= 0.01 * before) return;
  notes.push_back(
      fmt::format("the learning rate jumps from {:.3g} to {:.3g} at step {}", before, after, next));
}

/// Goes past any batches that a rewind to `folder` asked to skip.
Beginning continue_from(const Launch& launch, const Path& folder) {
  const std::int64_t skipped_batches = std::stoll(from_first_rank(launch.communicator, [&] {
    return std::to_string(checkpoint::batches_to_skip(launch.fs, folder));
  }));
  const SavedRun saved = read_saved_run(launch, folder);
  Experiment experiment = resolve(launch, origin_of(saved, Origin::Kind::kCheckpoint));
  Beginning beginning{.score = saved.metadata->score, .notes = experiment.notes};

  DataState data = survey(launch, experiment.dataset);
  together(launch.communicator, [&] {
    for (const std::string& change : check_resume(saved.settings, experiment.settings)) {
      beginning.notes.push_back("changed " + change);
    }
    data::check_same_data(saved.data.fingerprint, data.fingerprint);
    check_length(saved, experiment.settings.train);
  });
  note_jump_in_rate(saved, experiment.settings, beginning.notes);
  if (skipped_batches > 0) {
    beginning.notes.push_back(
        fmt::format("skipping {} batches, as a rewind asked", skipped_batches));
  }
  data.position = saved.data.position + skipped_batches * batch_rows(saved.settings.train);

  auto model =
      std::make_unique<LocalModel>(launch.communicator, launch.backend, experiment.settings);
  model->load_state(launch.fs, checkpoint::bundle_prefix(folder), saved.metadata->update_count);
  beginning.trainer = std::make_unique<Trainer>(std::move(model), std::move(experiment),
                                                saved.metadata->step, std::move(data));
  return beginning;
}

Beginning branch_from(const Launch& launch, const std::string& name) {
  const Source source = is_hub_folder(launch, name) ? Source() : find_source(launch, name);
  if (source.checkpoint.empty()) {
    throw JobError(JobError::Cause::kInput,
                   fmt::format("run.branch_from needs a checkpoint that troupe wrote, and {} is "
                               "not one; model.init_from takes its weights alone",
                               name));
  }
  Beginning beginning = continue_from(launch, source.checkpoint);
  const std::int64_t step = beginning.trainer->step();
  const std::int64_t steps = beginning.trainer->settings().train.steps;
  if (steps <= step) {
    throw JobError(JobError::Cause::kInput,
                   fmt::format("a branch goes on counting from its source's step, {}, so "
                               "train.steps={} leaves it nothing to do; give a larger number",
                               step, steps));
  }
  beginning.notes.push_back(
      fmt::format("branching from {} at step {}", source.checkpoint.string(), step));
  return beginning;
}

/// Settings that change what weights compute, and not their shapes.
constexpr auto kShapelessSettings = std::to_array<std::string_view>(
    {"model.heads", "model.head_size", "model.activation", "model.norm_eps",
     "model.relative_distance", "model.scale_output"});

/// Rotary positions are stretched on purpose, for a longer context, so they may be given anew.
/// A Hugging Face model is taken whole, where a checkpoint may lend a part of itself.
void check_weights_suit(const SavedModel& source, const Settings& now, const Values& given) {
  const bool is_whole = !source.metadata;
  if (!is_whole && source.settings.model.width != now.model.width) return;
  for (const Setting& setting : settings_table()) {
    const std::string_view name = setting.name;
    if (setting.section() != "model" || setting.on_resume != OnResume::kRefused ||
        name == "model.hparams" || (name == "model.context" && !has_fixed_context(now.model))) {
      continue;
    }
    const bool must_match = name.starts_with("model.rope_")
                                ? !given.contains(name)
                                : is_whole || std::ranges::count(kShapelessSettings, name) > 0;
    const Value value = setting.field.get(now);
    const Value trained = setting.field.get(source.settings);
    if (!must_match || value == trained) continue;
    throw InputError(
        fmt::format("{} is {}, but the weights of model.init_from were trained with {}", name,
                    to_toml(value), to_toml(trained)));
  }
}

/// At step 0, with what `fill` puts into the model.
Beginning start(const Launch& launch, Experiment experiment, DataState data,
                const std::function<void(LocalModel&)>& fill) {
  Beginning beginning{.notes = experiment.notes};
  auto model =
      std::make_unique<LocalModel>(launch.communicator, launch.backend, experiment.settings);
  fill(*model);
  beginning.trainer =
      std::make_unique<Trainer>(std::move(model), std::move(experiment), 0, std::move(data));
  return beginning;
}

Beginning start_from_seed(const Launch& launch) {
  Experiment experiment = resolve(launch, {});
  DataState data = survey(launch, experiment.dataset);
  return start(launch, std::move(experiment), std::move(data),
               [](LocalModel& model) { model.learner().initialize(); });
}

Beginning start_from_bundle(const Launch& launch, const Source& source) {
  std::optional<SavedRun> saved;
  if (!source.checkpoint.empty()) saved = read_saved_run(launch, source.checkpoint);
  Experiment experiment =
      resolve(launch, saved ? origin_of(*saved, Origin::Kind::kWeights) : Origin{});
  DataState data = survey(launch, experiment.dataset);
  together(launch.communicator, [&] {
    if (!saved) return;
    data::check_same_format(saved->data.fingerprint, data.fingerprint);
    check_weights_suit(*saved, experiment.settings, launch.request.given_values());
  });
  experiment.notes.push_back("starting from the weights of " + source.prefix.string());
  return start(launch, std::move(experiment), std::move(data),
               [&](LocalModel& model) { model.load_weights(launch.fs, source.prefix); });
}

Beginning start_from_hub(const Launch& launch, const std::string& folder) {
  const SavedModel source = find_model(launch.fs, launch.communicator, folder);
  const Values given = launch.request.given_values();
  together(launch.communicator, [&] {
    // What was given is judged first, before the data is prepared.
    Settings asked = source.settings;
    assign(asked, given);
    check_weights_suit(source, asked, given);
    if (source.unequal_dropout.empty() || given.contains("model.dropout")) return;
    throw InputError(
        fmt::format("in the config.json of {:?}, {}; troupe has one rate for all, so choose it "
                    "with model.dropout",
                    folder, source.unequal_dropout));
  });
  Experiment experiment = resolve(launch, origin_of(source, Origin::Kind::kWeights));
  DataState data = survey(launch, experiment.dataset);
  together(launch.communicator, [&] { check_weights_suit(source, experiment.settings, given); });
  experiment.notes.push_back("starting from the weights of " + folder);
  return start(launch, std::move(experiment), std::move(data),
               [&](LocalModel& model) { load_weights(launch.fs, source, model); });
}

}  // namespace

Beginning resume_from(const Launch& launch, const Path& checkpoint) {
  Beginning beginning = continue_from(launch, checkpoint);
  together(launch.communicator,
           [&] { checkpoint::check_name_fits_step(checkpoint, beginning.trainer->step()); });
  beginning.notes.push_back("resuming from " + checkpoint.string());
  return beginning;
}

Beginning begin_anew(const Launch& launch) {
  const Settings& given = launch.request.given();
  if (!given.run.branch_from.empty()) return branch_from(launch, given.run.branch_from);
  const std::string& name = given.model.init_from;
  if (name.empty()) return start_from_seed(launch);
  if (is_hub_folder(launch, name)) return start_from_hub(launch, name);
  return start_from_bundle(launch, find_source(launch, name));
}

Origin find_origin(FileSystem& fs, const SettingsRequest& request) {
  const Settings& given = request.given();
  const bool resumes = !checkpoint::list_steps(fs, given.run.dir).empty();
  if (resumes || !given.run.branch_from.empty()) {
    return origin_of(read_model(fs, resumes ? given.run.dir : given.run.branch_from),
                     Origin::Kind::kCheckpoint);
  }
  const std::string& name = given.model.init_from;
  if (name.empty()) return {};
  if (names_hub_folder(fs, name)) {
    return origin_of(describe_hub_folder(fs, name), Origin::Kind::kWeights);
  }
  const checkpoint::Location location = locate_checkpoint(fs, name);
  if (!location.has_metadata) return {};
  return origin_of(read_checkpoint(fs, location.folder), Origin::Kind::kWeights);
}

}  // namespace troupe::training
