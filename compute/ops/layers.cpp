#include "compute/ops/layers.h"

#include <cmath>

namespace troupe::compute {
namespace {

std::string join_path(const std::string& layer, const std::string& leaf) {
  return layer.empty() ? leaf : layer + "/" + leaf;
}

LinearSpec gates_spec(std::int64_t width, bool has_bias) {
  // The two layers are the halves of one matrix over the input and the state.
  return {.inputs = width,
          .outputs = 4 * width,
          .initializer = glorot(2 * width, 4 * width),
          .has_bias = has_bias,
          .bias_parts = {{"input", {0, width}},
                         {"forget", {width, 2 * width}, Initializer{.mean = 1}},
                         {"candidate", {2 * width, 3 * width}},
                         {"output", {3 * width, 4 * width}}}};
}

}  // namespace

Linear::Linear(ParameterGroup& group, const std::string& name, const LinearSpec& spec)
    : weight(&group.add({.name = join_path(name, "weight"),
                         .shape = {spec.outputs, spec.inputs},
                         .initializer = spec.initializer,
                         .parts = spec.parts,
                         .is_hidden = true})) {
  if (!spec.has_bias) return;
  ParameterSpec zeros{
      .name = join_path(name, "bias"), .shape = {spec.outputs}, .parts = spec.bias_parts};
  for (const LogicalMatrix& part : spec.parts) zeros.parts.push_back({part.name, part.rows});
  bias = &group.add(std::move(zeros));
}

Norm::Norm(ParameterGroup& group, const std::string& name, std::int64_t width, NormKind kind,
           double its_epsilon)
    : gain(&group.add(
          {.name = join_path(name, "weight"), .shape = {width}, .initializer = {.mean = 1}})),
      epsilon(static_cast<float>(its_epsilon)) {
  if (kind == NormKind::kLayer) {
    bias = &group.add({.name = join_path(name, "bias"), .shape = {width}});
  }
}

Lstm::Lstm(ParameterGroup& group, std::int64_t width)
    : input(group, "input", gates_spec(width, /*has_bias=*/true)),
      recurrent(group, "recurrent", gates_spec(width, /*has_bias=*/false)) {}

Initializer glorot(std::int64_t inputs, std::int64_t outputs) {
  return {.deviation = std::sqrt(2 / static_cast<float>(inputs + outputs)), .uniform = true};
}

}  // namespace troupe::compute
