#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compute/device_batch.h"
#include "compute/models/model_config.h"
#include "compute/tape.h"
#include "core/registry.h"

namespace troupe::compute {

/// What an encoder hands to its decoder.
using Encoded = std::vector<Tensor>;

/// The last layer: logits = x * table^T.
struct OutputLayer {
  const ParameterGroup* group = nullptr;
  const Parameter* table = nullptr;
};

/// A network, written in ops. It names no device and no rank. A pass of `encode`, `decode` and the
/// output layer must use every parameter group.
class Model {
 public:
  virtual ~Model() = default;

  virtual Encoded encode(Tape& /*tape*/, const DeviceSequences& /*source*/) const { return {}; }
  /// The output layer's input for each token.
  virtual Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& encoded) const = 0;
  [[nodiscard]] virtual OutputLayer output() const = 0;
};

struct Architecture {
  /// Throws InputError for sizes that this architecture cannot have.
  std::function<void(const ModelConfig&)> check;
  /// Declares the model's parameters in the layout, which outlives the model.
  std::function<std::unique_ptr<Model>(const ModelConfig&, ParameterLayout&)> build;
  std::string default_preset;
  bool has_encoder = false;
};

/// What `model.name` names.
Registry<Architecture>& architectures();

/// For an architecture's `check`: throws InputError if an option that is not in `used` is off its
/// default. The options are `kv_heads` and the fields from `decoder_layers` on.
void refuse_options_but(const ModelConfig& config, std::initializer_list<std::string_view> used);

/// An Architecture's `build` for a class with a constructor of the same arguments.
template <class M>
std::unique_ptr<Model> build(const ModelConfig& config, ParameterLayout& layout) {
  return std::make_unique<M>(config, layout);
}

}  // namespace troupe::compute
