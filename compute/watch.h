// What a step shows of itself when it is watched. All ranks show the same ops in the same order.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "compute/matrix.h"
#include "compute/parameter.h"

namespace troupe::compute {

enum class Pass : std::uint8_t { kForward, kBackward, kOptimizer };

/// A dense input or output. Without a `parameter` it has a row per token, of the source in an
/// encoder, or is a single number, a recurrent state with a row per sequence, or attention's bias.
struct Operand : Matrix {
  Operand(std::string_view its_role, const Matrix& values, const ParameterSpec* of = nullptr)
      : Matrix(values), role(its_role), parameter(of) {}

  /// What it is to the op, such as "x" or "d_weight".
  std::string_view role;
  /// Whose weights, gradient or optimizer slot it is. It may have that parameter's padding rows.
  const ParameterSpec* parameter;
  /// Whether it is the working weights, which no op of the step has produced.
  bool is_weights = false;
};

/// A row of one number per token, in the form that an Operand takes.
inline Matrix as_column(const Matrix& row) {
  return Matrix::dense(row.data, row.dtype, row.cols, 1);
}

/// The two halves of a reduction, each shown once for every parameter.
enum class Exchange : std::uint8_t {
  kNone,
  /// The input is this rank's term, which the reduction is about to overwrite.
  kSend,
  /// The output is this rank's rows of the sum over all ranks.
  kReceive,
};

/// An op that has just been handed to the device. The views last only as long as the call.
struct WatchedOp {
  /// The parameter group that it ran in, such as "blocks/3".
  std::string_view scope;
  /// The path of the layer or parameter that it works on, such as "blocks/3/qkv". Empty for an op
  /// that has no parameters.
  std::string_view layer;
  std::string_view op;
  Pass pass = Pass::kForward;
  Exchange exchange = Exchange::kNone;
  /// Counted from 0 in each step.
  std::int64_t micro_batch = 0;
  /// Absent operands keep their place, as null matrices.
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
};

/// May download what it is shown.
using Watcher = std::function<void(const WatchedOp&)>;

}  // namespace troupe::compute
