#include "training/origins.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "checkpoint/catalog.h"
#include "training/together.h"

namespace troupe::training {
namespace {

Experiment resolve(const Launch& launch, const Origin& origin) {
  std::optional<Experiment> experiment;
  together(launch.communicator, [&] { experiment = launch.request.resolve(launch.fs, origin); });
  return std::move(*experiment);
}

/// The start of the data, with the fingerprint that rank 0 takes of it.
DataState survey(const Launch& launch, const data::Dataset& dataset) {
  const auto take = [&] { return to_text({.fingerprint = dataset.fingerprint()}); };
  return parse_data_state(from_first_rank(launch.communicator, take), "rank 0's message");
}

struct SavedRun {
  checkpoint::Metadata metadata;
  Settings settings;
  DataState data;
};

SavedRun read_saved_run(const Launch& launch, const Path& folder) {
  SavedRun saved;
  together(launch.communicator, [&] {
    saved.metadata = checkpoint::read_metadata(launch.fs, folder);
    saved.settings = saved_settings(saved.metadata, folder);
    saved.data = parse_data_state(saved.metadata.data_state, folder.string());
  });
  return saved;
}

void check_length(const SavedRun& saved, const TrainSettings& train) {
  const std::int64_t step = saved.metadata.step;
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
  const std::int64_t next = saved.metadata.step + 1;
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
  Experiment experiment = resolve(launch, {Origin::Kind::kCheckpoint, saved.settings});
  Beginning beginning{.eval_loss = saved.metadata.eval_loss, .notes = experiment.notes};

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
  model->load_state(launch.fs, checkpoint::bundle_prefix(folder), saved.metadata.update_count);
  beginning.trainer = std::make_unique<Trainer>(std::move(model), std::move(experiment),
                                                saved.metadata.step, std::move(data));
  return beginning;
}

Beginning branch_from(const Launch& launch, const std::string& name) {
  const Source source = find_source(launch.fs, launch.communicator, name);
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

/// What the weights' shapes cannot tell.
void check_weights_suit(const SavedRun& saved, const Settings& now, const DataState& data) {
  data::check_same_format(saved.data.fingerprint, data.fingerprint);
  if (saved.settings.model.heads != now.model.heads &&
      saved.settings.model.width == now.model.width) {
    throw InputError(
        fmt::format("model.heads is {}, but the weights of model.init_from were trained with {}",
                    now.model.heads, saved.settings.model.heads));
  }
}

/// At step 0, with the weights of `source` or else of the seed.
Beginning start_from(const Launch& launch, const std::optional<Source>& source) {
  std::optional<SavedRun> saved;
  if (source && !source->checkpoint.empty()) saved = read_saved_run(launch, source->checkpoint);
  Experiment experiment =
      resolve(launch, saved ? Origin{Origin::Kind::kWeights, saved->settings} : Origin{});
  Beginning beginning{.notes = experiment.notes};
  DataState data = survey(launch, experiment.dataset);
  if (saved)
    together(launch.communicator, [&] { check_weights_suit(*saved, experiment.settings, data); });

  auto model =
      std::make_unique<LocalModel>(launch.communicator, launch.backend, experiment.settings);
  if (source) {
    model->load_weights(launch.fs, source->prefix);
    beginning.notes.push_back("starting from the weights of " + source->prefix.string());
  } else {
    model->learner().initialize();
  }
  beginning.trainer =
      std::make_unique<Trainer>(std::move(model), std::move(experiment), 0, std::move(data));
  return beginning;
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
  if (given.model.init_from.empty()) return start_from(launch, std::nullopt);
  return start_from(launch, find_source(launch.fs, launch.communicator, given.model.init_from));
}

Source find_source(FileSystem& fs, compute::Communicator& communicator, const std::string& name) {
  checkpoint::Location location;
  const std::string prefix = from_first_rank(communicator, [&] {
    location = checkpoint::locate(fs, name);
    return location.prefix.string();
  });
  return {prefix, communicator.broadcast(location.has_metadata ? location.folder.string() : "")};
}

Settings saved_settings(const checkpoint::Metadata& metadata, const Path& checkpoint) {
  return from_toml(metadata.settings, (checkpoint / "config.toml").string());
}

}  // namespace troupe::training
