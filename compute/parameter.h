#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"

namespace troupe::compute {

/// Starting values: `mean` plus `deviation` times a random number of mean 0 and variance 1.
struct Initializer {
  float mean = 0;
  float deviation = 0;
  /// Instead of normal.
  bool uniform = false;
};

/// One of the matrices that a fused weight stacks, such as the keys' in "qkv".
struct LogicalMatrix {
  std::string name;
  Range rows;
  /// If it differs from the whole weight's.
  std::optional<Initializer> initializer;
};

struct ParameterSpec {
  /// A path with "/" between its parts, such as "blocks/0/qkv/weight".
  std::string name;
  /// A vector, or a matrix as [outputs, inputs]. Ranks own runs of its first axis.
  Shape shape;
  Initializer initializer;
  /// Other paths that lead to these same weights, as for a tied output layer.
  std::vector<std::string> aliases;
  /// Empty unless the weight is fused.
  std::vector<LogicalMatrix> parts;
  /// Zero rows follow on the device up to a multiple of this. Checkpoints do not hold them.
  std::int64_t row_multiple = 1;
  /// A matrix from hidden states to hidden states: no table and no output layer.
  bool is_hidden = false;

  [[nodiscard]] bool is_matrix() const { return shape.size() == 2; }
  [[nodiscard]] std::int64_t rows() const { return shape.front(); }
  [[nodiscard]] std::int64_t row_size() const { return is_matrix() ? shape.back() : 1; }
  [[nodiscard]] std::int64_t padded_rows() const { return round_up(rows(), row_multiple); }
};

}  // namespace troupe::compute
