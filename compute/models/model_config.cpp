#include "compute/models/model_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "compute/models/built_in.h"
#include "compute/models/model.h"

namespace troupe::compute {

#define TROUPE_DECLARE(name) void register_##name(Registry<Architecture>&, Registry<Preset>&);
TROUPE_FOR_EACH_MODEL(TROUPE_DECLARE)

namespace {

struct Registries {
#define TROUPE_REGISTER(name) register_##name(architectures, presets);
  Registries() { TROUPE_FOR_EACH_MODEL(TROUPE_REGISTER); }

  Registry<Architecture> architectures{"model"};
  Registry<Preset> presets{"preset"};
};

Registries& registries() {
  static Registries all;
  return all;
}

std::int64_t nearest_divisor(std::int64_t of, std::int64_t near) {
  near = std::min(near, of);
  for (std::int64_t distance = 0;; ++distance) {
    if (of % (near - distance) == 0) return near - distance;
    if (of % (near + distance) == 0) return near + distance;
  }
}

void check_divides(std::string_view part_name, std::int64_t part, std::string_view whole_name,
                   std::int64_t whole) {
  if (whole % part == 0) return;
  throw InputError(
      fmt::format("{0}={1} does not divide {2}={3}; the nearest that work are {0}={4} or {2}={5}",
                  part_name, part, whole_name, whole, nearest_divisor(whole, part),
                  std::max((whole + part / 2) / part, std::int64_t{1}) * part));
}

}  // namespace

Registry<Architecture>& architectures() { return registries().architectures; }

Registry<Preset>& presets() { return registries().presets; }

const std::string& default_preset(const std::string& architecture) {
  return architectures().find(architecture).default_preset;
}

bool has_encoder(const std::string& architecture) {
  return architectures().find(architecture).has_encoder;
}

void refuse_options_but(const ModelConfig& config, std::initializer_list<std::string_view> used) {
  const ModelConfig plain;
  const auto refuse_if = [&](std::string_view name, bool is_set) {
    if (!is_set || std::ranges::count(used, name) > 0) return;
    throw InputError(
        fmt::format("model.{} has no bearing on {}; leave it out, or choose a model.hparams of {}",
                    name, config.name, config.name));
  };
  const auto refuse = [&](std::string_view name, auto ModelConfig::* field) {
    refuse_if(name, config.*field != plain.*field);
  };
  refuse("decoder_layers", &ModelConfig::decoder_layers);
  refuse("head_size", &ModelConfig::head_size);
  refuse("activation", &ModelConfig::activation);
  refuse("norm_eps", &ModelConfig::norm_eps);
  refuse("tied", &ModelConfig::tied);
  refuse("qkv_bias", &ModelConfig::qkv_bias);
  refuse("qk_norm", &ModelConfig::qk_norm);
  refuse("rope_theta", &ModelConfig::rope_theta);
  refuse("rope_factor", &ModelConfig::rope_factor);
  refuse("rope_low", &ModelConfig::rope_low);
  refuse("rope_high", &ModelConfig::rope_high);
  refuse("rope_context", &ModelConfig::rope_context);
  refuse("relative_buckets", &ModelConfig::relative_buckets);
  refuse("relative_distance", &ModelConfig::relative_distance);
  refuse("scale_output", &ModelConfig::scale_output);
  if (config.kv_heads != config.heads && std::ranges::count(used, "kv_heads") == 0) {
    throw InputError(fmt::format(
        "model.kv_heads is {}, but {} has a key head for every query head; use model.kv_heads={}",
        config.kv_heads, config.name, config.heads));
  }
}

ModelConfig resolve(ModelConfig config) {
  const Architecture& architecture = architectures().find(config.name);
  if (config.kv_heads == 0) config.kv_heads = config.heads;
  if (config.ffn == 0) config.ffn = 4 * config.width;

  for (const auto& [name, size] : {std::pair{"layers", config.layers},
                                   {"width", config.width},
                                   {"heads", config.heads},
                                   {"kv_heads", config.kv_heads},
                                   {"ffn", config.ffn},
                                   {"vocab", config.vocab},
                                   {"context", config.context}}) {
    if (size < 1)
      throw InputError(fmt::format("model.{} is {}, but must be at least 1", name, size));
  }
  if (config.head_size == 0)
    check_divides("model.heads", config.heads, "model.width", config.width);
  if (config.label_smoothing > 0 && config.vocab == 1) {
    throw InputError("model.label_smoothing needs a model.vocab of at least 2");
  }
  architecture.check(config);
  check_divides("model.kv_heads", config.kv_heads, "model.heads", config.heads);
  return config;
}

}  // namespace troupe::compute
