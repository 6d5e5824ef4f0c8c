// The parameters of common layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compute/parameter_group.h"

namespace troupe::compute {

// A layer with an empty name is the whole of its group.

struct LinearSpec {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  /// Of the weights. The bias starts at zero.
  Initializer initializer;
  bool has_bias = true;
  std::vector<LogicalMatrix> parts;
  /// Instead of `parts`, for a bias whose parts do not all start at zero.
  std::vector<LogicalMatrix> bias_parts;
};

struct Linear {
  Linear(ParameterGroup& group, const std::string& name, const LinearSpec& spec);

  const Parameter* weight;
  /// Null if there is none.
  const Parameter* bias = nullptr;
};

enum class NormKind : std::uint8_t { kLayer, kRms };

struct Norm {
  Norm(ParameterGroup& group, const std::string& name, std::int64_t width, NormKind kind,
       double its_epsilon);

  const Parameter* gain;
  /// Null in an RMS norm.
  const Parameter* bias = nullptr;
  float epsilon;
};

/// The gates' rows are in the order of LstmGates. The forget gate's bias starts at 1.
struct Lstm {
  Lstm(ParameterGroup& group, std::int64_t width);

  Linear input;
  Linear recurrent;
};

/// Uniform within sqrt(6 / (inputs + outputs)) (Glorot and Bengio, 2010).
Initializer glorot(std::int64_t inputs, std::int64_t outputs);

}  // namespace troupe::compute
