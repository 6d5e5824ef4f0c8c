#include "training/hub/saved_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/names.h"
#include "data/token_file.h"
#include "training/data_state.h"
#include "training/hub/config.h"
#include "training/hub/weights.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"
#include "training/together.h"

namespace troupe::training {
namespace {

constexpr std::int64_t kEvalLength = 1024;
constexpr std::int64_t kEvalBatchSize = 8;

bool is_weights_file(const Path& name) {
  const Path type = name.extension();
  return type == ".safetensors" || name.filename().string().starts_with("pytorch_model") ||
         type == ".gguf";
}

/// Such as "gpt2" or "Qwen/Qwen3-8B", where no such folder is.
bool looks_like_hub_name(FileSystem& fs, const std::string& name) {
  const bool is_plain = std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  });
  return is_plain && !name.empty() && !name.starts_with('-') && std::ranges::count(name, '/') < 2 &&
         !exists(fs, *Path(name).begin());
}

/// `folder` if it holds a tokenizer, even one that troupe cannot use, so that it is refused.
Path tokenizer_in(FileSystem& fs, const Path& folder) {
  const bool has_any = data::has_tokenizer(fs, folder) || exists(fs, folder / "vocab.json") ||
                       exists(fs, folder / "tokenizer_config.json");
  return has_any ? folder : Path();
}

void check_holds_model(FileSystem& fs, const Path& folder) {
  if (exists(fs, folder / "adapter_config.json")) {
    throw InputError(fmt::format(
        "{:?} holds an adapter, not a model; merge it into its model with PEFT's merge_and_unload",
        folder.string()));
  }
  if (exists(fs, folder / hub::kConfigFile)) return;
  throw InputError(
      fmt::format("{:?} has no config.json; download it beside the model's "
                  "safetensors, as troupe reads no other format",
                  folder.string()));
}

/// The limits of the settings hold for a model from elsewhere too.
void check_ranges(const Settings& settings) {
  for (const Setting& setting : settings_table()) {
    const Value value = setting.field.get(settings);
    const bool is_number = std::holds_alternative<double>(value) ||
                           (std::holds_alternative<std::int64_t>(value) && std::get<1>(value) != 0);
    if (setting.section() != "model" || !is_number) continue;
    try {
      std::ignore = setting.domain.parse(to_toml(value));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", setting.name, error.what()));
    }
  }
}

Settings settings_of(const compute::ModelConfig& config, const Path& file) {
  Settings settings;
  compute::ModelConfig& model = settings.model;
  model = config;
  try {
    check_ranges(settings);
    model = compute::resolve(config);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{:?} describes a model that troupe cannot run:\n  {}",
                                 file.string(), error.what()));
  }
  settings.model.hparams = compute::default_preset(model.name);
  settings.train.seq_len = std::min(model.context, kEvalLength);
  settings.train.batch_size = kEvalBatchSize;
  return settings;
}

SavedModel read_hub_folder(FileSystem& fs, const Path& folder) {
  SavedModel saved = describe_hub_folder(fs, folder);
  compute::ModelConfig& model = saved.settings.model;
  model.tied = (model.tied || model.name == "t5") && hub::output_is_tied(fs, folder, model);
  if (!model.tied && model.name == "gpt2") {
    throw InputError(
        fmt::format("in {:?}, {} differs from the embeddings; troupe has no GPT-2 with an output "
                    "layer of its own",
                    folder.string(), hub::kOutputTensor));
  }
  // Wrong tensors are refused now, before any data is prepared or memory taken.
  std::ignore = hub::Weights(fs, folder, model);
  return saved;
}

std::optional<data::Tokenizer> own_tokenizer(FileSystem& fs, const SavedModel& model) {
  if (!model.tokenizer.empty()) return data::Tokenizer(fs, model.tokenizer.string());
  if (!model.metadata) return std::nullopt;
  // Runs on token shards or on a problem have the default tokenizer too, and did not use it.
  const DataState state = parse_data_state(model.metadata->data_state, model.folder.string());
  data::Tokenizer bytes;
  if (state.fingerprint.format.starts_with(data::token_format(bytes).name)) return bytes;
  return std::nullopt;
}

}  // namespace

bool names_hub_folder(FileSystem& fs, const std::string& name) {
  const Path folder = name;
  if (!is_directory(fs, folder) || exists(fs, folder / checkpoint::kManifestFile) ||
      !checkpoint::list_steps(fs, folder).empty()) {
    return false;
  }
  if (std::ranges::any_of(fs.list(folder), is_weights_file)) return true;
  return exists(fs, folder / hub::kConfigFile) && checkpoint::list_folder(fs, folder).empty();
}

checkpoint::Location locate_checkpoint(FileSystem& fs, const std::string& name) {
  const Path path = name;
  if ((is_weights_file(path) || path.filename() == hub::kConfigFile) && exists(fs, path) &&
      !is_directory(fs, path)) {
    throw InputError(fmt::format(
        "{:?} is a file; name the folder that holds the model's config.json and safetensors",
        name));
  }
  if (is_directory(fs, path) && is_directory(fs, path / "snapshots") &&
      is_directory(fs, path / "blobs")) {
    throw InputError(fmt::format("{:?} is a cache of a model's versions; name a folder in {:?}",
                                 name, (path / "snapshots").string()));
  }
  try {
    return checkpoint::locate(fs, name);
  } catch (const InputError& error) {
    if (!looks_like_hub_name(fs, name)) throw;
    throw InputError(
        fmt::format("{}\ntroupe downloads nothing. If that is a model on the Hugging Face hub, run "
                    "`hf download {} --local-dir DIR` and name DIR",
                    error.what(), name));
  }
}

SavedModel read_checkpoint(FileSystem& fs, const Path& folder) {
  checkpoint::Metadata metadata = checkpoint::read_metadata(fs, folder);
  return {.folder = folder,
          .settings = from_toml(metadata.settings, (folder / checkpoint::kSettingsFile).string()),
          .tokenizer = metadata.attachments.empty() ? Path() : tokenizer_in(fs, folder),
          .metadata = std::move(metadata)};
}

SavedModel describe_hub_folder(FileSystem& fs, const Path& folder) {
  check_holds_model(fs, folder);
  const hub::HubConfig config = hub::read_config(fs, folder / hub::kConfigFile);
  return {.folder = folder,
          .settings = settings_of(config.model, folder / hub::kConfigFile),
          .tokenizer = tokenizer_in(fs, folder),
          .unequal_dropout = config.unequal_dropout};
}

SavedModel read_model(FileSystem& fs, const std::string& name) {
  if (names_hub_folder(fs, name)) return read_hub_folder(fs, name);
  const checkpoint::Location location = locate_checkpoint(fs, name);
  if (!location.has_metadata) {
    throw InputError(name + " is not a checkpoint that troupe wrote, so its model is unknown");
  }
  return read_checkpoint(fs, location.folder);
}

std::optional<data::Tokenizer> tokenizer_of(FileSystem& fs, const SavedModel& model,
                                            const std::string& given, std::string_view option) {
  std::optional<data::Tokenizer> own;
  try {
    own = own_tokenizer(fs, model);
  } catch (const InputError&) {
    // A given one may stand in for files that troupe cannot use, such as a lone vocab.json.
    if (given.empty()) throw;
  }
  if (given.empty()) return own;
  data::Tokenizer tokenizer(fs, given);
  if (own && own->fingerprint() != tokenizer.fingerprint()) {
    throw InputError(
        fmt::format("{} is not the one that the model learned with; leave it out", option));
  }
  if (!own && tokenizer.vocab() > model.settings.model.vocab) {
    throw InputError(fmt::format("{} has {} tokens, and the model only {}", option,
                                 tokenizer.vocab(), model.settings.model.vocab));
  }
  return tokenizer;
}

bool has_fixed_context(const compute::ModelConfig& model) { return model.name == "gpt2"; }

void check_context(const SavedModel& model, std::int64_t context) {
  const compute::ModelConfig& own = model.settings.model;
  if (context == 0 || context == own.context || !has_fixed_context(own)) return;
  throw InputError(
      fmt::format("model.context is {}, but this {} has weights for {} positions; leave it out",
                  context, own.name, own.context));
}

SavedModel find_model(FileSystem& fs, compute::Communicator& communicator,
                      const std::string& name) {
  SavedModel model;
  const Path folder = from_first_rank(communicator, [&] {
    model = read_model(fs, name);
    return model.folder.string();
  });
  const auto share = [&](bool flag) { return !communicator.broadcast(flag ? "y" : "").empty(); };
  const bool is_checkpoint = share(model.metadata.has_value());
  const bool tied = share(model.settings.model.tied);
  together(communicator, [&] {
    if (communicator.place().rank == 0) return;
    model = is_checkpoint ? read_checkpoint(fs, folder) : describe_hub_folder(fs, folder);
    model.settings.model.tied = tied;
  });
  return model;
}

void load_weights(FileSystem& fs, const SavedModel& from, LocalModel& to) {
  if (from.metadata) return to.load_weights(fs, checkpoint::bundle_prefix(from.folder));
  to.load_weights([&](const checkpoint::RestoreRequest& request) {
    hub::Weights(fs, from.folder, from.settings.model).read(request);
  });
}

std::unique_ptr<LocalModel> load_model(FileSystem& fs, compute::Communicator& communicator,
                                       compute::Backend& backend, const SavedModel& model) {
  auto loaded = std::make_unique<LocalModel>(communicator, backend, model.settings,
                                             LocalModel::Purpose::kInference);
  load_weights(fs, model, *loaded);
  return loaded;
}

}  // namespace troupe::training
