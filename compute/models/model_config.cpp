#include "compute/models/model_config.h"

#include <fmt/format.h>

#include "compute/models/gpt2.h"
#include "compute/models/model.h"

namespace troupe::compute {
namespace {

struct Registries {
  Registries() { register_gpt2(architectures, presets); }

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
  check_divides("model.heads", config.heads, "model.width", config.width);
  architecture.check(config);
  check_divides("model.kv_heads", config.kv_heads, "model.heads", config.heads);
  return config;
}

}  // namespace troupe::compute
