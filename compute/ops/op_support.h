// What the ops' own files share.
#pragma once

#include <string>
#include <string_view>

#include "compute/ops/ops.h"
#include "core/error.h"

namespace troupe::compute {

inline void check_size(std::string_view op, std::string_view what, std::int64_t got,
                       std::int64_t wanted) {
  if (got == wanted) return;
  throw Error(std::string(op) + ": " + std::string(what) + " is " + std::to_string(got) + ", not " +
              std::to_string(wanted));
}

/// Names an op after the layer that holds `parameter`.
inline OpName name_at(std::string_view op, const Parameter& parameter) {
  const std::string_view path = parameter.spec.name;
  return {op, path.substr(0, path.rfind('/'))};
}

/// Absent if `parameter` is null.
inline Operand weights_of(Tape& tape, std::string_view role, const Parameter* parameter) {
  if (parameter == nullptr) return {role, {}};
  Operand operand(role, tape.weights(*parameter), &parameter->spec);
  operand.is_weights = true;
  return operand;
}

/// A parameter's gradient, for a kernel and for a report. Absent if the parameter is null.
struct GradientOf : GradientSum {
  GradientOf(Tape& tape, const Parameter* of)
      : GradientSum(of != nullptr ? tape.gradient(*of) : GradientSum{}),
        spec(of != nullptr ? &of->spec : nullptr) {}

  [[nodiscard]] Operand as(std::string_view role) const { return {role, values, spec}; }

  const ParameterSpec* spec;
};

inline Buffer zeros(Tape& tape, DType dtype, std::int64_t rows, std::int64_t cols) {
  Buffer buffer = tape.arena().allocate(dtype, rows, cols);
  tape.backend().zero(buffer.data, buffer.bytes());
  return buffer;
}

/// What a linear layer needs of its input `x`.
inline Needs needs_of_input(const Tape& tape, const Matrix& x) {
  const bool quantizes = tape.quantizes(x);
  return {.column_peaks = quantizes && tape.wants_gradients(), .quantized_rows = quantizes};
}

/// Whether an op may overwrite its input. A watcher must see inputs as they were.
inline bool may_overwrite(const Tape& tape, const Buffer& buffer) {
  return buffer.is_sole_owner() && !tape.is_watched();
}

/// `buffer` itself if it may be overwritten, else a copy.
inline Buffer writable(Tape& tape, const Buffer& buffer) {
  if (may_overwrite(tape, buffer)) return buffer;
  Buffer copy = tape.arena().allocate_like(buffer);
  tape.backend().convert(buffer, copy);
  return copy;
}

struct QkvColumns {
  QkvColumns(const Matrix& qkv, const Heads& heads)
      : q(qkv.slice_cols(0, qkv.cols / (heads.queries + 2 * heads.keys) * heads.queries)),
        k(qkv.slice_cols(q.cols, (qkv.cols - q.cols) / 2)),
        v(qkv.slice_cols(q.cols + k.cols, k.cols)) {
    check_size("attention", "the input's width modulo its heads",
               qkv.cols % (heads.queries + 2 * heads.keys), 0);
  }

  Matrix q;
  Matrix k;
  Matrix v;
};

}  // namespace troupe::compute
