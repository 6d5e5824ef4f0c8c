#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/registry.h"

namespace troupe::compute {

/// The feed-forward layer's activation. GELU is the tanh form, and the last two are gated.
enum class MlpKind : std::uint8_t { kGelu, kRelu, kSwiglu, kGeglu };

/// Each field is the setting of the same name in the `model` section. The defaults are GPT-2's, and
/// an architecture refuses any other value of a field that it does not use.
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
  double dropout = 0;
  /// Of the training loss only.
  double label_smoothing = 0;

  /// 0 means as many as `layers`.
  std::int64_t decoder_layers = 0;
  /// 0 means width / heads.
  std::int64_t head_size = 0;
  MlpKind activation = MlpKind::kGelu;
  double norm_eps = 1e-5;
  /// Whether the output layer is the table of embeddings.
  bool tied = true;

  // ---- llama
  bool qkv_bias = false;
  bool qk_norm = false;
  double rope_theta = 10000;
  /// Llama 3's scaling; a factor of 1 is none.
  double rope_factor = 1;
  double rope_low = 1;
  double rope_high = 4;
  std::int64_t rope_context = 8192;

  // ---- t5
  std::int64_t relative_buckets = 32;
  std::int64_t relative_distance = 128;
  /// Divides the decoder's output by the square root of `width`, as the first T5 does.
  bool scale_output = false;

  [[nodiscard]] std::int64_t decoder_depth() const {
    return decoder_layers > 0 ? decoder_layers : layers;
  }
  [[nodiscard]] std::int64_t head_width() const {
    return head_size > 0 ? head_size : width / heads;
  }

  bool operator==(const ModelConfig&) const = default;
};

/// What `model.hparams` names: a model's sizes, and training settings that suit them.
/// To derive one from another, copy it and change the copy.
struct Preset {
  ModelConfig model;
  std::int64_t batch_size = 0;
  double learning_rate = 0;
  /// Defaults for settings outside the `model` section, as {"optimizer.beta2", "0.98"}.
  std::map<std::string, std::string> recipe;
};

Registry<Preset>& presets();

/// The preset that stands in when only an architecture is named.
const std::string& default_preset(const std::string& architecture);
/// Whether batches for the architecture need a source.
bool has_encoder(const std::string& architecture);

/// Fills in the sizes that follow from others. Throws InputError for sizes that cannot work
/// together, naming the settings and the nearest values that can.
ModelConfig resolve(ModelConfig config);

}  // namespace troupe::compute
