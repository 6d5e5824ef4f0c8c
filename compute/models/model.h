#pragma once

#include <functional>
#include <memory>

#include "compute/device_batch.h"
#include "compute/models/model_config.h"
#include "compute/tape.h"
#include "core/registry.h"

namespace troupe::compute {

/// A network, written in ops. It names no device and no rank.
class Model {
 public:
  virtual ~Model() = default;

  /// Each token's weighted loss. Every pass must use every parameter group.
  virtual Buffer losses(Tape& tape, const DeviceBatch& batch) const = 0;
};

struct Architecture {
  /// Throws InputError for sizes that this architecture cannot have.
  std::function<void(const ModelConfig&)> check;
  /// Declares the model's parameters in the layout, which outlives the model.
  std::function<std::unique_ptr<Model>(const ModelConfig&, ParameterLayout&)> build;
};

/// What `model.name` names.
Registry<Architecture>& architectures();

}  // namespace troupe::compute
