// Starts troupe's own kernels. Each function does what Backend's of the same name does.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <span>

#include "compute/cuda/fp8_lines.h"
#include "compute/kernel_args.h"
#include "compute/optim/adafactor_args.h"
#include "compute/optim/muon_args.h"

namespace troupe::compute::cuda {

/// Where kernels run.
struct Queue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  /// The most shared memory that a block may ask for.
  std::size_t shared_bytes = 0;
  /// Device memory on 256 bytes, for the work that is enqueued before the next call.
  std::function<void*(std::size_t bytes)> scratch;
};

void convert(const Queue& queue, const Matrix& from, const Matrix& to);
void add(const Queue& queue, const Matrix& a, const Matrix& b, const Matrix& out);
/// Of dense matrices, with no use for rows and so with more loads in flight than `activation`.
void gelu(const Queue& queue, const Matrix& in, const Matrix& out);
void activation(const Queue& queue, const ActivationArgs& args);
void activation_backward(const Queue& queue, const ActivationBackwardArgs& args);
/// Copies or adds `row` to every row of `out`, which may be strided.
void repeat_row(const Queue& queue, const Matrix& row, const Matrix& out, bool accumulate);

void sum_rows(const Queue& queue, const Matrix& in, const GradientSum& out);
/// As `sum_rows`, for a matrix of few rows, which may be strided. Uses no scratch.
void sum_few_rows(const Queue& queue, const Matrix& in, const GradientSum& out);
void sum(const Queue& queue, const SumArgs& args);

/// Makes one row of a matrix: its columns' sums, or their greatest magnitudes.
struct Fold {
  Matrix in;
  GradientSum out;
  bool peaks = false;
};

/// Up to four matrices of few rows, alike in shape and alignment, in one launch. Uses no scratch.
void fold_few_rows(const Queue& queue, std::span<const Fold> folds);
/// Takes the columns' byproducts, with a pass over `in` for each.
void fold_columns(const Queue& queue, const Matrix& in, const Byproducts& out);

void take_byproducts(const Queue& queue, const Matrix& in, const Byproducts& out);
void quantize_columns(const Queue& queue, const Matrix& in, const float* peaks,
                      const Quantized& out);
/// Fills the block scales from the lines' own.
void spread_scales(const Queue& queue, const Fp8Lines& lines);

/// out[i, j] (+)= sums[i, j] * row_scales[i] * col_scales[j] + bias[j].
struct UnscaledProduct {
  /// fp32, and at least as large as `out`.
  Matrix sums;
  const float* row_scales = nullptr;
  const float* col_scales = nullptr;
  Matrix out;
  bool accumulate = false;
  /// Optional.
  Matrix bias;
};

void scale_product(const Queue& queue, const UnscaledProduct& product);

void embedding(const Queue& queue, const EmbeddingArgs& args);
void embedding_backward(const Queue& queue, const EmbeddingBackwardArgs& args);
void add_norm(const Queue& queue, const AddNormArgs& args);
void add_norm_backward(const Queue& queue, const AddNormBackwardArgs& args);
void head_norm(const Queue& queue, const HeadNormArgs& args);
void head_norm_backward(const Queue& queue, const HeadNormBackwardArgs& args);
void sinusoids(const Queue& queue, const SinusoidArgs& args);
void rotary(const Queue& queue, const RotaryArgs& args);
void relative_bias(const Queue& queue, const RelativeBiasArgs& args);
void relative_bias_backward(const Queue& queue, const RelativeBiasBackwardArgs& args);
void lstm_step(const Queue& queue, const LstmStepArgs& args);
void lstm_step_backward(const Queue& queue, const LstmStepBackwardArgs& args);
void cross_entropy(const Queue& queue, const CrossEntropyArgs& args);

/// The stats are each query's log-sum-exp, by segment, then head, then position. For segments of
/// one length that is cuDNN's layout, so either's backward can follow either's forward.
void attention(const Queue& queue, const AttentionArgs& args);
void attention_backward(const Queue& queue, const AttentionBackwardArgs& args);

void plan_update(const Queue& queue, const StepTotals* totals, const AdamWSettings& settings,
                 UpdatePlan* plan);
void adamw(const Queue& queue, const AdamWArgs& args);
void adafactor(const Queue& queue, const AdafactorArgs& args);
void muon(const Queue& queue, const MuonArgs& args);

}  // namespace troupe::compute::cuda
