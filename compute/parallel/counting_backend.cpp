#include "compute/parallel/counting_backend.h"

#include <algorithm>
#include <utility>

#include "compute/cpu/attention_tasks.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

class IdleCollectives final : public Collectives {
 public:
  IdleCollectives(int rank, int size) : rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  void reduce_scatter(float* /*buffer*/, std::span<const std::int64_t> /*cuts*/) override {}
  void all_gather(const Matrix& /*buffer*/, std::span<const std::int64_t> /*cuts*/) override {}
  void all_reduce(double* /*values*/, std::int64_t /*count*/) override {}
  void exchange(std::span<const Transfer> /*transfers*/) override {}
  void wait() override {}
  void progress() override {}

 private:
  int rank_;
  int size_;
};

void grow_to(std::int64_t& most, std::int64_t value) { most = std::max(most, value); }

class IdleBackend final : public CountingBackend {
 public:
  IdleBackend(DeviceInfo device, int rank, int ranks)
      : info_(std::move(device)), collectives_(rank, ranks) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  Collectives& collectives() override { return collectives_; }
  [[nodiscard]] std::int64_t allocated_bytes() const override { return held_; }
  [[nodiscard]] std::int64_t scratch_bytes() const override {
    return packed_ + attention_workspace_;
  }

  DeviceMemory allocate(std::size_t bytes) override {
    constexpr std::int64_t kAlignment = 256;
    const std::int64_t size = round_up(static_cast<std::int64_t>(bytes), kAlignment);
    held_ += size;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it only has to differ from null.
    return {reinterpret_cast<std::byte*>(kAlignment), [this, size](std::byte*) { held_ -= size; }};
  }
  void upload(void* /*to*/, std::span<const std::byte> /*from*/) override {}
  void download(std::span<std::byte> to, const void* from) override { download_settled(to, from); }
  void download_settled(std::span<std::byte> to, const void* /*from*/) override {
    std::ranges::fill(to, std::byte{});
  }
  void run_repeatable(std::span<const std::int64_t> /*key*/,
                      const std::function<void()>& work) override {
    work();
  }

  // A CPU packs the whole right operand of a weight's gradient, and with AMX of any tall product.
  void matmul(const MatmulArgs& args) override {
    if (!info_.is_host || (!args.transpose_a && args.out.rows < 512)) return;
    grow_to(packed_,
            (info_.prefers_bf16 && args.b.dtype == DType::kBfloat16 ? 2 : 4) * args.b.size());
  }
  // cuDNN sums the queries' gradient in fp32, and keeps the keys' and values' for every head.
  // The workspace grows in steps of a quarter. A CPU has a strand for each thread.
  void attention_backward(const AttentionBackwardArgs& args) override {
    grow_to(attention_workspace_, info_.is_host
                                      ? cpu::AttentionTasks::backward_bytes(args, info_.strands)
                                      : 10 * args.forward.q.size());
  }

  void zero(void* /*to*/, std::size_t /*bytes*/) override {}
  void convert(const Matrix& /*from*/, const Matrix& /*to*/) override {}
  void add(const Matrix& /*a*/, const Matrix& /*b*/, const Matrix& /*out*/) override {}
  void sum_rows(const Matrix& /*in*/, const GradientSum& /*out*/) override {}
  void sum(const SumArgs& /*args*/) override {}
  void take_byproducts(const Matrix& /*in*/, const Byproducts& /*out*/) override {}
  void quantize_columns(const Matrix& /*in*/, const float* /*peaks*/,
                        const Quantized& /*out*/) override {}
  void quantized_matmul(const QuantizedMatmulArgs& /*args*/) override {}
  void embedding(const EmbeddingArgs& /*args*/) override {}
  void embedding_backward(const EmbeddingBackwardArgs& /*args*/) override {}
  void add_norm(const AddNormArgs& /*args*/) override {}
  void add_norm_backward(const AddNormBackwardArgs& /*args*/) override {}
  void head_norm(const HeadNormArgs& /*args*/) override {}
  void head_norm_backward(const HeadNormBackwardArgs& /*args*/) override {}
  void activation(const ActivationArgs& /*args*/) override {}
  void activation_backward(const ActivationBackwardArgs& /*args*/) override {}
  void sinusoids(const SinusoidArgs& /*args*/) override {}
  void rotary(const RotaryArgs& /*args*/) override {}
  void relative_bias(const RelativeBiasArgs& /*args*/) override {}
  void relative_bias_backward(const RelativeBiasBackwardArgs& /*args*/) override {}
  void attention(const AttentionArgs& /*args*/) override {}
  void lstm_step(const LstmStepArgs& /*args*/) override {}
  void lstm_step_backward(const LstmStepBackwardArgs& /*args*/) override {}
  void cross_entropy(const CrossEntropyArgs& /*args*/) override {}
  void plan_update(const StepTotals* /*totals*/, const AdamWSettings& /*settings*/,
                   UpdatePlan* /*plan*/) override {}
  void adamw(const AdamWArgs& /*args*/) override {}
  void adafactor(const AdafactorArgs& /*args*/) override {}
  void muon(const MuonArgs& /*args*/) override {}

 private:
  DeviceInfo info_;
  IdleCollectives collectives_;
  std::int64_t held_ = 0;
  std::int64_t packed_ = 0;
  std::int64_t attention_workspace_ = 0;
};

}  // namespace

std::unique_ptr<CountingBackend> make_counting_backend(const DeviceInfo& device, int rank,
                                                       int ranks) {
  return std::make_unique<IdleBackend>(device, rank, ranks);
}

}  // namespace troupe::compute
