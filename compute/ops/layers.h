// The parameters of common layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compute/parameter_group.h"

namespace troupe::compute {

/// A layer without a name is the whole of its group.
inline std::string join_path(const std::string& layer, const std::string& leaf) {
  return layer.empty() ? leaf : layer + "/" + leaf;
}

struct LinearSpec {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  /// Of the starting weights. The bias starts at zero.
  float deviation = 0;
  std::vector<LogicalMatrix> parts;
};

struct Linear {
  Linear(ParameterGroup& group, const std::string& name, const LinearSpec& spec)
      : weight(&group.add({.name = join_path(name, "weight"),
                           .shape = {spec.outputs, spec.inputs},
                           .initializer = {.deviation = spec.deviation},
                           .parts = spec.parts})),
        bias(&group.add(
            {.name = join_path(name, "bias"), .shape = {spec.outputs}, .parts = spec.parts})) {}

  const Parameter* weight;
  const Parameter* bias;
};

struct LayerNorm {
  LayerNorm(ParameterGroup& group, const std::string& name, std::int64_t width)
      : gain(&group.add(
            {.name = join_path(name, "weight"), .shape = {width}, .initializer = {.mean = 1}})),
        bias(&group.add({.name = join_path(name, "bias"), .shape = {width}})) {}

  const Parameter* gain;
  const Parameter* bias;
  float epsilon = 1e-5F;
};

}  // namespace troupe::compute
