// Spreads each Backend call over the threads, and adds up their partial sums in a fixed order.
#include "compute/cpu/cpu_backend.h"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <vector>

#include "compute/cpu/adafactor.h"
#include "compute/cpu/attention_tasks.h"
#include "compute/cpu/byproducts.h"
#include "compute/cpu/kernels.h"
#include "compute/cpu/multiplier.h"
#include "compute/cpu/muon.h"
#include "compute/cpu/strands.h"
#include "compute/cpu/team.h"
#include "compute/cpu/thin_matmul.h"
#include "compute/parallel/host_collectives.h"

namespace troupe::compute {
namespace cpu {
namespace {

float* row_of(const Matrix& scratch, int part) {
  return scratch.as<float>() + part * scratch.stride;
}

/// The variable that limits oneDNN, and so PyTorch, makes the kernels act as on an older processor.
/// They heed only the limits below AVX-512.
void limit_instruction_set() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it.
  const char* given = std::getenv("ONEDNN_MAX_CPU_ISA");
  const std::string_view limit = given != nullptr ? given : "";
  // Better targets have lower bits.
  if (limit.starts_with("AVX2")) hwy::DisableTargets(HWY_AVX2 - 1);
  if (limit == "AVX" || limit == "SSE41") hwy::DisableTargets(HWY_SSE4 - 1);
}

DeviceInfo describe(int threads, const Multiplier& multiplier) {
  const bool native_bf16 = multiplier.has_bf16();
  return {.kind = "cpu",
          .description = fmt::format("CPU, {} thread{}, {}{}", threads, threads == 1 ? "" : "s",
                                     selected_instruction_set(), native_bf16 ? " with bf16" : ""),
          .prefers_bf16 = native_bf16,
          .supports_bf16 = true,
          .is_host = true,
          .logit_bytes = std::int64_t{64} << 20U,
          .ample_tokens = std::max(4096, 128 * threads),
          .eight_bit = multiplier.has_int8() ? EightBit::kInt8 : EightBit::kNone,
          .strands = threads};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Communicator& communicator, int threads, bool use_onednn)
      : team_(threads),
        multiplier_(team_, use_onednn),
        info_(describe(threads, multiplier_)),
        collectives_(make_host_collectives(communicator)),
        partial_sums_(threads) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  Collectives& collectives() override { return *collectives_; }

  DeviceMemory allocate(std::size_t bytes) override { return map_pages(bytes); }
  void upload(void* to, std::span<const std::byte> from) override {
    std::memcpy(to, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const void* from) override { download_settled(to, from); }
  void download_settled(std::span<std::byte> to, const void* from) override {
    std::memcpy(to.data(), from, to.size());
  }

  void run_repeatable(std::span<const std::int64_t> /*key*/,
                      const std::function<void()>& work) override {
    work();
  }

  void in_strands(const std::function<void(Backend&, int)>& work) override { strands_.run(work); }

  void zero(void* to, std::size_t bytes) override {
    team_.split_elements(static_cast<std::int64_t>(bytes), [&](int /*part*/, Range part) {
      std::memset(static_cast<std::byte*>(to) + part.begin, 0, part.size());
    });
  }

  void convert(const Matrix& from, const Matrix& to) override {
    if (from.stride != from.cols || to.stride != to.cols) {
      return team_.split_rows(from, [&](Range rows) { convert_rows(from, to, rows); });
    }
    team_.split_elements(from.size(), [&](int /*part*/, Range part) {
      convert_rows(from.slice_cols(part.begin, part.size()), to.slice_cols(part.begin, part.size()),
                   {0, 1});
    });
  }

  void add(const Matrix& a, const Matrix& b, const Matrix& out) override {
    team_.split_elements(a.size(),
                         [&](int /*part*/, Range part) { kernels_[a].add(a, b, out, part); });
  }

  void sum_rows(const Matrix& in, const GradientSum& out) override {
    const Matrix partials = team_.scratch(in.cols * sizeof(float));
    team_.split(in.rows, in.size(), [&](int part, Range rows) {
      std::fill_n(row_of(partials, part), in.cols, 0.0F);
      kernels_[in].sum_rows(in, rows, row_of(partials, part));
    });
    combine(partials, out);
  }

  void sum(const SumArgs& args) override {
    team_.split_elements(args.count, [&](int part, Range range) {
      partial_sums_[part] = kernels_[{}].sum(args, range);
    });
    *args.total += std::accumulate(partial_sums_.begin(), partial_sums_.end(), 0.0);
  }

  void take_byproducts(const Matrix& in, const Byproducts& out) override {
    byproducts_.run(in, out, [](int /*part*/, Range /*rows*/) {});
  }

  void quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) override {
    byproducts_.quantize_columns(in, peaks, out);
  }

  void matmul(const MatmulArgs& args) override {
    if (!try_thin_matmul(args, team_)) multiplier_.multiply(args);
  }

  void quantized_matmul(const QuantizedMatmulArgs& args) override { multiplier_.multiply(args); }

  void embedding(const EmbeddingArgs& args) override {
    team_.split_rows(args.out, [&](Range rows) { kernels_[args.out].embedding(args, rows); });
  }

  void embedding_backward(const EmbeddingBackwardArgs& args) override {
    team_.split_rows(args.d_out,
                     [&](Range rows) { kernels_[args.d_out].embedding_backward(args, rows); });
  }

  void add_norm(const AddNormArgs& args) override {
    byproducts_.run_rows(args.out, args.byproducts,
                         [&](Range rows) { norms_[args.out].add_norm(args, rows); });
  }

  void add_norm_backward(const AddNormBackwardArgs& args) override {
    const std::int64_t padded = round_up(args.sum.cols, 16);
    const Matrix gains = team_.scratch(2 * padded * sizeof(float));
    const Matrix biases = gains.slice_cols(padded, padded);
    for (int part = 0; part < team_.size(); ++part)
      std::fill_n(row_of(gains, part), 2 * padded, 0.0F);
    const Matrix& d_update = args.d_update ? args.d_update : args.d_residual;
    byproducts_.run(d_update, args.byproducts, [&](int part, Range rows) {
      norms_[args.sum].add_norm_backward(args, rows, row_of(gains, part), row_of(biases, part));
    });
    combine(gains, args.d_gain);
    if (args.d_bias.values) combine(biases, args.d_bias);
  }

  void head_norm(const HeadNormArgs& args) override {
    team_.split_rows(args.in, [&](Range rows) { norms_[args.in].head_norm(args, rows); });
  }

  void head_norm_backward(const HeadNormBackwardArgs& args) override {
    const Matrix gains = team_.scratch(args.gain.cols * sizeof(float));
    team_.split(args.in.rows, args.in.size(), [&](int part, Range rows) {
      norms_[args.in].head_norm_backward(args, rows, row_of(gains, part));
    });
    combine(gains, args.d_gain);
  }

  void activation(const ActivationArgs& args) override {
    byproducts_.run_rows(args.out, args.byproducts,
                         [&](Range rows) { activations_[args.in].activation(args, rows); });
  }

  void activation_backward(const ActivationBackwardArgs& args) override {
    byproducts_.run_rows(args.d_in, args.byproducts, [&](Range rows) {
      activations_[args.in].activation_backward(args, rows);
    });
  }

  void sinusoids(const SinusoidArgs& args) override {
    const Matrix scratch = team_.scratch((args.out.cols + 1) * sizeof(float));
    team_.split(args.out.rows, args.out.size(), [&](int part, Range rows) {
      positions_[args.out].sinusoids(args, rows, row_of(scratch, part));
    });
  }

  void rotary(const RotaryArgs& args) override {
    team_.split_rows(args.values, [&](Range rows) { positions_[args.values].rotary(args, rows); });
  }

  void relative_bias(const RelativeBiasArgs& args) override {
    for_bias_heads(args.bias, args.table.cols, [&](Range heads, float* scratch) {
      positions_[args.bias].relative_bias(args, heads, scratch);
    });
  }

  void relative_bias_backward(const RelativeBiasBackwardArgs& args) override {
    for_bias_heads(args.d_bias, args.d_table.values.cols, [&](Range heads, float* scratch) {
      positions_[args.d_bias].relative_bias_backward(args, heads, scratch);
    });
  }

  void attention(const AttentionArgs& args) override {
    if (!try_thin_attention(args, team_)) attention_.forward(args);
  }

  void attention_backward(const AttentionBackwardArgs& args) override { attention_.backward(args); }

  void lstm_step(const LstmStepArgs& args) override {
    team_.split_rows(args.recurrent,
                     [&](Range segments) { lstm_[args.gates].step(args, segments); });
  }

  void lstm_step_backward(const LstmStepBackwardArgs& args) override {
    team_.split_rows(args.d_recurrent,
                     [&](Range segments) { lstm_[args.gates].step_backward(args, segments); });
  }

  void lstm(LstmStepArgs args, const Matrix& weights) override {
    if (!fits_each_core(weights)) return Backend::lstm(args, weights);
    for_lstm_parts(args.step, weights, [&](Range segments, float* scratch) {
      lstm_[weights].layer(args, weights, segments, scratch);
    });
  }

  void lstm_backward(LstmStepBackwardArgs args, const Matrix& weights) override {
    if (!fits_each_core(weights)) return Backend::lstm_backward(args, weights);
    for_lstm_parts(args.step, weights, [&](Range segments, float* scratch) {
      lstm_[weights].layer_backward(args, weights, segments, scratch);
    });
  }

  void adafactor(const AdafactorArgs& args) override { cpu::adafactor(team_, args); }
  void muon(const MuonArgs& args) override { cpu::muon(team_, args); }
  void cross_entropy(const CrossEntropyArgs& args) override {
    const Matrix scratch = team_.scratch(args.classes * sizeof(float));
    team_.split(args.logits.rows, args.logits.size(), [&](int part, Range rows) {
      kernels_[args.logits].cross_entropy(args, rows, row_of(scratch, part));
    });
  }

  void plan_update(const StepTotals* totals, const AdamWSettings& settings,
                   UpdatePlan* plan) override {
    compute::plan_update(*totals, settings, *plan);
  }

  void adamw(const AdamWArgs& args) override {
    if (args.plan->skip != 0) return;
    std::atomic<bool> finite = true;
    team_.split_elements(args.count, [&](int /*part*/, Range part) {
      if (!kernels_[args.rounded].adamw(args, part)) finite = false;
    });
    if (!finite) args.plan->wrote_non_finite = 1;
  }

 private:
  void convert_rows(const Matrix& from, const Matrix& to, Range rows) const {
    if (from.dtype != to.dtype) {
      return (to.dtype == DType::kFloat32 ? kernels_[from].widen : kernels_[to].narrow)(from, to,
                                                                                        rows);
    }
    for (std::int64_t r = rows.begin; r < rows.end; ++r) {
      std::memcpy(to.slice_rows(r, 1).data, from.slice_rows(r, 1).data,
                  from.cols * size_of(to.dtype));
    }
  }

  /// Then each thread takes its own sequences through a layer, and never waits for the others.
  static bool fits_each_core(const Matrix& weights) { return weights.bytes() <= (512U << 10U); }

  template <class Body>
  void for_lstm_parts(const LstmStep& step, const Matrix& weights, const Body& body) {
    const std::int64_t count = step.segments.count;
    const Matrix scratch =
        team_.scratch(lstm_[weights].scratch_bytes(ceil_div(count, team_.size()), weights));
    team_.split(count, count * weights.size(), [&](int part, Range segments) {
      if (!segments.empty()) body(segments, row_of(scratch, part));
    });
  }

  template <class Body>
  void for_bias_heads(const Matrix& bias, std::int64_t heads, const Body& body) {
    const Matrix scratch = team_.scratch((bias.rows / heads + bias.cols) * sizeof(float));
    team_.split(heads, bias.size(), [&](int part, Range own) { body(own, row_of(scratch, part)); });
  }

  void combine(const Matrix& partials, const GradientSum& out) const {
    add_up(kernels_[partials], partials, out);
  }

  Team team_;
  Multiplier multiplier_;
  ByproductTaker byproducts_{team_};
  DeviceInfo info_;
  Strands strands_{team_.size()};
  std::unique_ptr<Collectives> collectives_;
  PerType<Kernels> kernels_{select_kernels};
  PerType<NormKernels> norms_{select_norm_kernels};
  PerType<ActivationKernels> activations_{select_activation_kernels};
  PerType<LstmKernels> lstm_{select_lstm_kernels};
  PerType<PositionKernels> positions_{select_position_kernels};
  AttentionTasks attention_{team_};
  std::vector<double> partial_sums_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(Communicator& communicator, int threads,
                                          CpuProducts products) {
  static std::once_flag limited;
  std::call_once(limited, cpu::limit_instruction_set);
  const bool use_onednn = products == CpuProducts::kOneDnn || cpu::OneDnnMatmul::has_amx();
  return std::make_unique<cpu::CpuBackend>(communicator, threads, use_onednn);
}

}  // namespace troupe::compute
