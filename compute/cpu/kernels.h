// The SIMD kernels. Each does one thread's part of a Backend call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "compute/kernel_args.h"
#include "core/shape.h"

namespace troupe::compute::cpu {

/// The kernels for one instruction set and one element type. `rows` and `part` say which rows or
/// elements are this thread's. Scratch memory is the thread's own, aligned to 64 bytes.
struct Kernels {
  /// Between this type and fp32.
  void (*widen)(const Matrix& from, const Matrix& to, Range rows);
  void (*narrow)(const Matrix& from, const Matrix& to, Range rows);
  void (*add)(const Matrix& a, const Matrix& b, const Matrix& out, Range part);
  /// Adds to `sums`.
  void (*sum_rows)(const Matrix& in, Range rows, float* sums);
  double (*sum)(const SumArgs& args, Range part);

  void (*embedding)(const EmbeddingArgs& args, Range rows);
  /// Does the table rows whose first entry in `indices.order` lies in `part`.
  void (*embedding_backward)(const EmbeddingBackwardArgs& args, Range part);
  /// `scratch` holds one fp32 row.
  void (*cross_entropy)(const CrossEntropyArgs& args, Range rows, float* scratch);
  /// The type is that of `args.rounded`. Returns whether all results are finite.
  bool (*adamw)(const AdamWArgs& args, Range part);
};

struct NormKernels {
  void (*add_norm)(const AddNormArgs& args, Range rows);
  /// Adds the sums over `rows` to `d_gain` and `d_bias`, and leaves those of `args` alone.
  void (*add_norm_backward)(const AddNormBackwardArgs& args, Range rows, float* d_gain,
                            float* d_bias);
  void (*head_norm)(const HeadNormArgs& args, Range rows);
  /// Overwrites `d_gain`.
  void (*head_norm_backward)(const HeadNormBackwardArgs& args, Range rows, float* d_gain);
};

struct ActivationKernels {
  void (*activation)(const ActivationArgs& args, Range rows);
  void (*activation_backward)(const ActivationBackwardArgs& args, Range rows);
};

struct LstmKernels {
  void (*step)(const LstmStepArgs& args, Range segments);
  void (*step_backward)(const LstmStepBackwardArgs& args, Range segments);
  /// For the next two, which take some segments through all their steps.
  std::size_t (*scratch_bytes)(std::int64_t segments, const Matrix& weights);
  void (*layer)(LstmStepArgs args, const Matrix& weights, Range segments, float* scratch);
  void (*layer_backward)(LstmStepBackwardArgs args, const Matrix& weights, Range segments,
                         float* scratch);
};

struct PositionKernels {
  /// `scratch` holds an fp32 row and one more number.
  void (*sinusoids)(const SinusoidArgs& args, Range rows, float* scratch);
  void (*rotary)(const RotaryArgs& args, Range rows);
  /// For both, `scratch` holds a float for each query and each key.
  void (*relative_bias)(const RelativeBiasArgs& args, Range heads, float* scratch);
  void (*relative_bias_backward)(const RelativeBiasBackwardArgs& args, Range heads, float* scratch);
};

/// One segment, and the query heads that share one key head.
struct AttentionTask {
  std::int64_t segment = 0;
  std::int64_t key_head = 0;
  /// It takes every `parts`-th block of those queries.
  std::int64_t part = 0;
  std::int64_t parts = 1;
  /// With several parts, where they all leave their sums of the keys' and values' gradients.
  float* key_sums = nullptr;
};

struct AttentionKernels {
  std::size_t (*scratch_bytes)(const AttentionArgs& args);
  void (*forward)(const AttentionArgs& args, AttentionTask task, std::byte* scratch);
  /// Adds to `args.d_bias`.
  void (*backward)(const AttentionBackwardArgs& args, AttentionTask task, std::byte* scratch);
  /// The size of one part's `key_sums`.
  std::int64_t (*key_sum_floats)(const AttentionArgs& args);
  /// Adds up the `key_sums` of all of a task's parts.
  void (*finish_backward)(const AttentionBackwardArgs& args, AttentionTask task);
};

template <class Table>
class PerType {
 public:
  explicit PerType(Table (*select)(DType))
      : fp32_(select(DType::kFloat32)), bf16_(select(DType::kBfloat16)) {}

  const Table& operator[](const Matrix& matrix) const {
    return matrix.dtype == DType::kFloat32 ? fp32_ : bf16_;
  }

 private:
  Table fp32_;
  Table bf16_;
};

/// Adds up the first columns of the threads' rows, with the kernels for fp32.
inline void add_up(const Kernels& kernels, const Matrix& partials, const GradientSum& out) {
  const Range all{0, out.values.cols};
  if (!out.accumulate) std::fill_n(out.values.as<float>(), all.size(), 0.0F);
  for (std::int64_t part = 0; part < partials.rows; ++part) {
    kernels.add(out.values, partials.slice_rows(part, 1), out.values, all);
  }
}

// These choose the best instruction set that this processor has.
Kernels select_kernels(DType dtype);
NormKernels select_norm_kernels(DType dtype);
ActivationKernels select_activation_kernels(DType dtype);
LstmKernels select_lstm_kernels(DType dtype);
PositionKernels select_position_kernels(DType dtype);
AttentionKernels select_attention_kernels(DType dtype);
std::string selected_instruction_set();

}  // namespace troupe::compute::cpu
