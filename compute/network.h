#pragma once

#include <memory>
#include <vector>

#include "compute/device_batch.h"
#include "compute/learner.h"
#include "compute/models/model.h"
#include "compute/tape.h"

namespace troupe::compute {

/// A model on one rank's device, with all that a pass through it needs.
struct Network {
  Network(Backend& device, const LearnerOptions& options);

  Backend& backend;
  ModelConfig config;
  ParameterLayout layout;
  std::unique_ptr<Model> model;
  std::vector<DeviceMemory> constants;
  Arena arena;
  WeightStore store;
  Tape tape;
  BatchUploader uploader;
};

}  // namespace troupe::compute
