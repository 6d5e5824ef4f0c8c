#pragma once

#include <cstdint>
#include <string>

#include "core/registry.h"

namespace troupe::compute {

struct ModelConfig {
  /// The architecture, as registered.
  std::string name;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t heads = 0;
  /// 0 means as many as `heads`.
  std::int64_t kv_heads = 0;
  /// The feed-forward width; 0 means 4 * width.
  std::int64_t ffn = 0;
  /// In a preset, 0 leaves it to the data.
  std::int64_t vocab = 0;
  /// The number of positions: the longest sequence that the model can take.
  std::int64_t context = 0;
  float dropout = 0;

  bool operator==(const ModelConfig&) const = default;
};

/// What `model.hparams` names: a model's sizes, and training settings that suit them.
struct Preset {
  ModelConfig model;
  std::int64_t batch_size = 0;
  double learning_rate = 0;
};

Registry<Preset>& presets();

/// Fills in the sizes that follow from others. Throws InputError for sizes that cannot work
/// together, naming the settings and the nearest values that can.
ModelConfig resolve(ModelConfig config);

}  // namespace troupe::compute
