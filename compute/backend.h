// One device: its memory, its kernels and its collectives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "compute/eight_bit.h"
#include "compute/kernel_args.h"
#include "compute/parallel/collectives.h"

namespace troupe::compute {

struct AdafactorArgs;
struct MuonArgs;

/// Device memory, given back when dropped. It must not outlive its back end.
using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct DeviceInfo {
  /// "cpu" or "cuda".
  std::string kind;
  /// For people, such as "NVIDIA H100 (GPU 0)" or "CPU, 8 threads, AVX-512".
  std::string description;
  /// Whether bf16 products are faster here than fp32 ones, and whether they run at all.
  bool prefers_bf16 = false;
  bool supports_bf16 = false;
  /// Whether device pointers are ordinary host pointers.
  bool is_host = false;
  /// The classifier holds at most this much of the logits at once.
  std::int64_t logit_bytes = 0;
  /// The size of micro-batch that keeps this device busy.
  std::int64_t ample_tokens = 0;
  /// The format of Quantized operands. With none, no call may have one.
  EightBit eight_bit = EightBit::kNone;
  /// Of `Backend::in_strands`.
  int strands = 1;
};

struct DeviceMemoryUse {
  /// What this back end holds, and what it could still get.
  std::int64_t held = 0;
  std::int64_t available = 0;
};

/// Work takes effect in the order of the calls, but may run after a call returns. Equal calls give
/// equal bits: every sum has a fixed order. Only the thread that opened the back end may use it,
/// except where stated. Failures are DeviceErrors.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  virtual Collectives& collectives() = 0;
  /// Nothing if the device's memory is the host's.
  [[nodiscard]] virtual std::optional<DeviceMemoryUse> memory_use() const { return {}; }

  /// Aligned to 256 bytes, with unspecified contents. Slow: steps use an Arena.
  virtual DeviceMemory allocate(std::size_t bytes) = 0;
  /// `from` may be reused once this returns. Does not wait for earlier work.
  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  /// Waits for all earlier work.
  virtual void download(std::span<std::byte> to, const void* from) = 0;
  /// Copies memory that no unfinished work writes, beside that work and without waiting for it.
  /// Any thread may call it, at any time.
  virtual void download_settled(std::span<std::byte> to, const void* from) = 0;

  /// Does what `work` does. The back end may record the work and replay it for a later call with
  /// the same `key`, without calling `work`. So for one key, `work` must always make the same
  /// calls with the same arguments, leave no host state behind, wait for every collective that it
  /// starts, and neither upload nor download. It may allocate only the first time.
  virtual void run_repeatable(std::span<const std::int64_t> key,
                              const std::function<void()>& work) = 0;
  /// Calls `work(backend, strand)` for each of `info().strands`, perhaps all at once on other
  /// threads. Each `backend` is a part of the device, for kernels only. It suits many independent
  /// jobs that are each too small for the whole.
  virtual void in_strands(const std::function<void(Backend&, int)>& work) {
    for (int strand = 0; strand < info().strands; ++strand) work(*this, strand);
  }

  virtual void zero(void* to, std::size_t bytes) = 0;
  /// to = from. Both may be strided and the dtypes may differ; bf16 is rounded to nearest, ties to
  /// even.
  virtual void convert(const Matrix& from, const Matrix& to) = 0;
  /// out = a + b. `out` may be the same memory as `a`.
  virtual void add(const Matrix& a, const Matrix& b, const Matrix& out) = 0;
  /// Adds up the rows of `in`: a bias's gradient.
  virtual void sum_rows(const Matrix& in, const GradientSum& out) = 0;
  virtual void sum(const SumArgs& args) = 0;

  /// For a matrix whose own kernel took none.
  virtual void take_byproducts(const Matrix& in, const Byproducts& out) = 0;
  /// Makes a line of `out` from each column of the bf16 `in`, whose column peaks are `peaks`.
  virtual void quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) = 0;

  virtual void matmul(const MatmulArgs& args) = 0;
  virtual void quantized_matmul(const QuantizedMatmulArgs& args) = 0;
  virtual void embedding(const EmbeddingArgs& args) = 0;
  virtual void embedding_backward(const EmbeddingBackwardArgs& args) = 0;
  virtual void add_norm(const AddNormArgs& args) = 0;
  virtual void add_norm_backward(const AddNormBackwardArgs& args) = 0;
  virtual void head_norm(const HeadNormArgs& args) = 0;
  virtual void head_norm_backward(const HeadNormBackwardArgs& args) = 0;
  virtual void activation(const ActivationArgs& args) = 0;
  virtual void activation_backward(const ActivationBackwardArgs& args) = 0;
  virtual void sinusoids(const SinusoidArgs& args) = 0;
  virtual void rotary(const RotaryArgs& args) = 0;
  virtual void relative_bias(const RelativeBiasArgs& args) = 0;
  virtual void relative_bias_backward(const RelativeBiasBackwardArgs& args) = 0;
  virtual void attention(const AttentionArgs& args) = 0;
  virtual void attention_backward(const AttentionBackwardArgs& args) = 0;
  virtual void lstm_step(const LstmStepArgs& args) = 0;
  virtual void lstm_step_backward(const LstmStepBackwardArgs& args) = 0;
  /// All time steps, each after `recurrent` = `hidden` * weights^T. Ignores `args.step.time`.
  virtual void lstm(LstmStepArgs args, const Matrix& weights) {
    for (args.step.time = 0; args.step.time < args.step.segments.longest; ++args.step.time) {
      matmul({.a = args.hidden, .b = weights, .out = args.recurrent, .transpose_b = true});
      lstm_step(args);
    }
  }
  /// All time steps from the last, each followed by `d_next_hidden` = `d_recurrent` * weights. So
  /// `d_next_hidden` may start as garbage, and ends as the gradient of the first hidden state.
  virtual void lstm_backward(LstmStepBackwardArgs args, const Matrix& weights) {
    for (args.step.time = args.step.segments.longest - 1; args.step.time >= 0; --args.step.time) {
      lstm_step_backward(args);
      matmul({.a = args.d_recurrent, .b = weights, .out = args.d_next_hidden});
    }
  }
  virtual void cross_entropy(const CrossEntropyArgs& args) = 0;

  /// Runs the formula of the same name on the device.
  virtual void plan_update(const StepTotals* totals, const AdamWSettings& settings,
                           UpdatePlan* plan) = 0;
  virtual void adamw(const AdamWArgs& args) = 0;
  virtual void adafactor(const AdafactorArgs& args) = 0;
  virtual void muon(const MuonArgs& args) = 0;
};

inline DeviceMemory allocate_zeros(Backend& backend, std::size_t bytes) {
  DeviceMemory memory = backend.allocate(bytes);
  backend.zero(memory.get(), bytes);
  return memory;
}

}  // namespace troupe::compute
