#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "compute/backend.h"

namespace troupe::compute {

/// Passes every call on to a real back end, and lets a test spoil what some kernels read or write.
class SabotagedBackend final : public Backend {
 public:
  explicit SabotagedBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  /// While it holds, the hooks are called and no work is recorded or replayed.
  std::function<bool()> armed = [] { return false; };
  std::function<void(std::string_view kernel, const Matrix& result)> after_kernel;
  std::function<void(const AdamWArgs&)> before_update;

  [[nodiscard]] const DeviceInfo& info() const override { return real_->info(); }
  Collectives& collectives() override { return real_->collectives(); }
  [[nodiscard]] std::optional<DeviceMemoryUse> memory_use() const override {
    return real_->memory_use();
  }
  DeviceMemory allocate(std::size_t bytes) override { return real_->allocate(bytes); }
  void upload(void* to, std::span<const std::byte> from) override { real_->upload(to, from); }
  void download(std::span<std::byte> to, const void* from) override {
    ++downloads;
    real_->download(to, from);
  }
  void download_settled(std::span<std::byte> to, const void* from) override {
    real_->download_settled(to, from);
  }
  void run_repeatable(std::span<const std::int64_t> key,
                      const std::function<void()>& work) override {
    if (armed()) return work();
    real_->run_repeatable(key, work);
  }

  void zero(void* to, std::size_t bytes) override { real_->zero(to, bytes); }
  void convert(const Matrix& from, const Matrix& to) override { real_->convert(from, to); }
  void add(const Matrix& a, const Matrix& b, const Matrix& out) override { real_->add(a, b, out); }
  void sum_rows(const Matrix& in, const GradientSum& out) override { real_->sum_rows(in, out); }
  void sum(const SumArgs& args) override { real_->sum(args); }
  void take_byproducts(const Matrix& in, const Byproducts& out) override {
    real_->take_byproducts(in, out);
  }
  void quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) override {
    real_->quantize_columns(in, peaks, out);
  }
  void quantized_matmul(const QuantizedMatmulArgs& args) override { real_->quantized_matmul(args); }
  void embedding_backward(const EmbeddingBackwardArgs& args) override {
    real_->embedding_backward(args);
  }
  void add_norm(const AddNormArgs& args) override { real_->add_norm(args); }
  void add_norm_backward(const AddNormBackwardArgs& args) override {
    real_->add_norm_backward(args);
  }
  void activation(const ActivationArgs& args) override { real_->activation(args); }
  void attention(const AttentionArgs& args) override { real_->attention(args); }
  void attention_backward(const AttentionBackwardArgs& args) override {
    real_->attention_backward(args);
  }
  void head_norm(const HeadNormArgs& args) override { real_->head_norm(args); }
  void head_norm_backward(const HeadNormBackwardArgs& args) override {
    real_->head_norm_backward(args);
  }
  void sinusoids(const SinusoidArgs& args) override { real_->sinusoids(args); }
  void rotary(const RotaryArgs& args) override { real_->rotary(args); }
  void relative_bias(const RelativeBiasArgs& args) override { real_->relative_bias(args); }
  void relative_bias_backward(const RelativeBiasBackwardArgs& args) override {
    real_->relative_bias_backward(args);
  }
  void lstm_step(const LstmStepArgs& args) override { real_->lstm_step(args); }
  void lstm_step_backward(const LstmStepBackwardArgs& args) override {
    real_->lstm_step_backward(args);
  }
  void adafactor(const AdafactorArgs& args) override { real_->adafactor(args); }
  void muon(const MuonArgs& args) override { real_->muon(args); }
  void cross_entropy(const CrossEntropyArgs& args) override { real_->cross_entropy(args); }
  void plan_update(const StepTotals* totals, const AdamWSettings& settings,
                   UpdatePlan* plan) override {
    real_->plan_update(totals, settings, plan);
  }

  void embedding(const EmbeddingArgs& args) override {
    real_->embedding(args);
    ran("embedding", args.out);
  }
  void matmul(const MatmulArgs& args) override {
    real_->matmul(args);
    if (args.bias) ran("linear", args.out);
    if (args.transpose_a) ran("weight_gradient", args.out);
  }
  void activation_backward(const ActivationBackwardArgs& args) override {
    real_->activation_backward(args);
    ran("activation_backward", args.d_in);
  }
  void adamw(const AdamWArgs& args) override {
    if (before_update && armed()) before_update(args);
    real_->adamw(args);
  }

  /// Each is a wait for the device.
  int downloads = 0;

 private:
  void ran(std::string_view kernel, const Matrix& result) const {
    if (after_kernel && armed()) after_kernel(kernel, result);
  }

  std::unique_ptr<Backend> real_;
};

}  // namespace troupe::compute
