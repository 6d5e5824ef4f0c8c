// A model's config.json, as transformers 4 and 5 write it.
#pragma once

#include <string>
#include <string_view>

#include "compute/models/model_config.h"
#include "core/file_system.h"

namespace troupe::training::hub {

inline constexpr std::string_view kConfigFile = "config.json";

struct HubConfig {
  /// Not yet resolved. `tied` is only likely: transformers keeps apart an output layer that differs
  /// from the embeddings, and ties any other of a T5.
  compute::ModelConfig model;
  /// Lists the rates of dropout if they differ, which `model.dropout` cannot express.
  std::string unequal_dropout;
};

/// Throws InputError that names the file and each option that troupe does not implement.
HubConfig read_config(FileSystem& fs, const Path& file);

}  // namespace troupe::training::hub
