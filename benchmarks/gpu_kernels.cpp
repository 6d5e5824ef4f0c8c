// Usage: gpu_kernels gpt2|qwen [--rehearse]
// Times each kernel of a micro-batch on its own, to show where a step's time goes, beside the
// alternatives that only a measurement can decide. GPT-2 124M runs in bf16, and Qwen2.5-1.5B in
// bf16 and fp8. --rehearse takes tiny sizes.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <map>
#include <utility>

#include "compute/cuda/module.h"
#include "compute/device.h"
#include "compute/device_probes.h"
#include "compute/device_timing.h"
#include "compute/parallel/solo_communicator.h"
#include "core/error.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

struct Model {
  /// With as many sequences as training takes at a time on 80 GB.
  ProbeSizes sizes;
  double layers;
  std::int64_t ffn;
  /// RMS norms, rotary positions, SwiGLU, and a bias only on the queries, keys and values.
  bool is_llama;
};

constexpr Model kGpt2{{32, 1024, 12, 12, 64, 50257}, 12, 3072, false};
constexpr Model kQwen{{11, 1024, 12, 2, 128, 151936}, 28, 8960, true};

constexpr int kAlgorithms = 8;
constexpr DType kBf16 = DType::kBfloat16;

using Fusion = MatmulVariant::Fusion;

class Profile {
 public:
  Profile(GpuBackend& backend, const Model& model, bool fp8)
      : backend_(backend), model_(model), fp8_(fp8) {}

  void run() {
    fmt::print("\n{}, {} x {} tokens in {}\n", backend_.info().description, sizes_.sequences,
               sizes_.length, fp8_ ? "fp8" : "bf16");
    fmt::print("{:<40}{:>6}{:>11}{:>11}{:>12}\n", "kernel", "calls", "us each", "ms in all",
               "rate");
    const bool bias = !model_.is_llama;
    linear("qkv", width_, width_ + 2 * sizes_.key_heads * sizes_.head_size, true);
    linear("attention out", width_, width_, bias);
    linear("mlp in", width_, model_.is_llama ? 2 * model_.ffn : model_.ffn, bias);
    linear("mlp out", model_.ffn, width_, bias);
    attention();
    norm();
    activation();
    classifier();
    fmt::print("together {:.1f} ms, or {:.0f} tokens/s without the embedding and the update\n",
               total_ * 1e3, static_cast<double>(tokens_) / total_);
    for (const auto& [name, seconds] : savings_) {
      fmt::print("{} would save {:.2f} ms\n", name, seconds * 1e3);
    }
  }

 private:
  struct Cost {
    double amount;
    const char* unit;
  };
  static Cost flops(double count) { return {count / 1e12, "TFLOP/s"}; }
  /// Of moving a matrix of this size `passes` times.
  static Cost traffic(const Matrix& matrix, double passes) {
    return {static_cast<double>(matrix.bytes()) * passes / 1e12, "TB/s"};
  }

  double time(const std::string& name, double calls, Cost cost, const std::function<void()>& work) {
    const double seconds = seconds_per_run(backend_, work);
    total_ += calls * seconds;
    fmt::print("{:<40}{:>6.3g}{:>11.0f}{:>11.2f}{:>12.3g} {}\n", name, calls, seconds * 1e6,
               calls * seconds * 1e3, cost.amount / seconds, cost.unit);
    return seconds;
  }

  bool attempt(const MatmulArgs& args, const MatmulVariant& variant) {
    return backend_.try_matmul(args, variant);
  }
  bool attempt(const QuantizedMatmulArgs& args, const MatmulVariant& variant) {
    return backend_.try_quantized_matmul(args, variant);
  }

  /// Times a variant's algorithms from its rank on, and notes what the fastest saves, if anything,
  /// over `today`: the seconds of the kernels that it would replace.
  template <class Args>
  void try_variant(const std::string& name, double calls, double today, const Args& args,
                   MatmulVariant variant) {
    const int runs = 1 + static_cast<int>(0.01 / today);
    std::string times;
    double best = today;
    for (; variant.rank < kAlgorithms && attempt(args, variant); ++variant.rank) {
      const double seconds = seconds_per_run(backend_, runs, [&] { attempt(args, variant); });
      times += fmt::format(" {}:{:.0f}", variant.rank, seconds * 1e6);
      best = std::min(best, seconds);
    }
    fmt::print("  {}: {:.0f} us today; by rank{}\n", name, today * 1e6,
               times.empty() ? " none" : times);
    savings_[name] += calls * (today - best);
  }

  /// What a linear layer has taken from its input, or from its output's gradient.
  Byproducts byproducts(Workbench& bench, const Matrix& of, bool sums) const {
    Byproducts wanted = fp8_ ? bench.byproducts(of) : Byproducts{};
    if (sums) wanted.column_sums = bench.output_fp32(1, of.cols).as<float>();
    return wanted;
  }
  /// The passes over a matrix that its byproducts add.
  [[nodiscard]] double byproduct_passes() const { return fp8_ ? 0.5 : 0; }

  /// A layer's three products. `y` stands in for its own gradient.
  static std::array<MatmulArgs, 3> products(Workbench& bench, const Matrix& x, const Matrix& weight,
                                            const Matrix& y, const Matrix& bias) {
    return {MatmulArgs{.a = x, .b = weight, .out = y, .transpose_b = true, .bias = bias},
            MatmulArgs{.a = y, .b = weight, .out = bench.output(x.rows, x.cols)},
            MatmulArgs{.a = y,
                       .b = x,
                       .out = bench.input_fp32(weight.rows, weight.cols),
                       .transpose_a = true,
                       .accumulate = true}};
  }
  static constexpr std::array kProductNames{"", ", input gradient", ", weight gradient"};

  static Cost flops_of(const MatmulArgs& forward) {
    return flops(2 * static_cast<double>(forward.a.size() * forward.b.rows));
  }

  /// Returns the seconds of all their calls.
  double time_plain(const std::string& name, double calls, const std::array<MatmulArgs, 3>& all) {
    double seconds = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const double today =
          time(name + kProductNames[i], calls, flops_of(all[0]), [&] { backend_.matmul(all[i]); });
      try_variant("another algorithm", calls, today, all[i], {.rank = 1});
      seconds += calls * today;
    }
    return seconds;
  }

  void time_quantized(const std::string& name, const std::array<MatmulArgs, 3>& all,
                      Workbench& bench) {
    const auto both_ways = [&](const std::string& role, const Matrix& matrix) {
      const Byproducts taken = bench.byproducts(matrix);
      const Quantized columns = bench.quantized(matrix.cols, matrix.rows, false);
      const auto take = [&] { backend_.take_byproducts(matrix, taken); };
      take();
      if (role == "weights") time(name + ", rows of weights", layers_, traffic(matrix, 1.5), take);
      time(name + ", columns of " + role, layers_, traffic(matrix, 1.5),
           [&] { backend_.quantize_columns(matrix, taken.column_peaks, columns); });
      return std::pair(taken.rows, columns);
    };
    backend_.matmul(all[0]);
    const auto [x, x_columns] = both_ways("input", all[0].a);
    const auto [weight, weight_columns] = both_ways("weights", all[0].b);
    const auto [d_y, d_y_columns] = both_ways("gradient", all[0].out);
    const std::array operands{std::pair(x, weight), std::pair(d_y, weight_columns),
                              std::pair(d_y_columns, x_columns)};
    for (std::size_t i = 0; i < all.size(); ++i) {
      const QuantizedMatmulArgs args{operands[i].first, operands[i].second, all[i].out,
                                     all[i].accumulate, all[i].bias};
      const double today = time(name + kProductNames[i], layers_, flops_of(all[0]),
                                [&] { backend_.quantized_matmul(args); });
      if (!attempt(args, {})) fmt::print("  cuBLASLt does not apply these scales itself\n");
      try_variant("another algorithm", layers_, today, args, {.rank = 1});
      try_variant(fmt::format("coarser sums in each layer{}", kProductNames[i]), layers_, today,
                  args, {.fast_sums = true});
    }
  }

  void linear(const std::string& name, std::int64_t inputs, std::int64_t outputs, bool has_bias) {
    Workbench bench(backend_, kBf16, kBf16);
    const Matrix y = bench.output(tokens_, outputs);
    const auto all = products(bench, bench.input(tokens_, inputs), bench.input(outputs, inputs), y,
                              has_bias ? bench.input(1, outputs) : Matrix{});
    if (fp8_) {
      time_quantized(name, all, bench);
    } else {
      time_plain(name, layers_, all);
    }
    // Attention takes no byproducts, so its output and its input's gradient need a pass each.
    if (name == "attention out" && fp8_) take_apart(name + ", rows of input", all[0].a, false);
    if (name != "qkv") return;
    const double apart = take_apart(name + ", byproducts of gradient", y, true);
    if (fp8_) return;
    const double product = seconds_per_run(backend_, [&] { backend_.matmul(all[2]); });
    try_variant("a fused bias gradient", layers_, product + apart, all[2],
                {.fusion = Fusion::kBiasGradient, .extra = bench.output_fp32(1, outputs)});
  }

  double take_apart(const std::string& name, const Matrix& matrix, bool sums) {
    Workbench bench(backend_, kBf16, kBf16);
    const Byproducts wanted = byproducts(bench, matrix, sums);
    return time(name, layers_, traffic(matrix, 1 + byproduct_passes()),
                [&] { backend_.take_byproducts(matrix, wanted); });
  }

  void attention() {
    Workbench bench(backend_, kBf16, kBf16);
    AttentionBackwardArgs args = bench.backward_of(bench.self_attention(sizes_));
    const auto count = 2 * static_cast<double>(tokens_ * sizes_.length * width_);
    const auto both = [&](const std::string& name, double calls) {
      time(name, calls, flops(count), [&] { backend_.attention(args.forward); });
      time(name + ", backward", calls, flops(2.5 * count),
           [&] { backend_.attention_backward(args); });
    };
    both("attention", layers_);
    if (model_.is_llama) {
      const Matrix turned = args.forward.q.slice_cols(0, width_ + args.forward.k.cols);
      const Matrix angles = bench.output_fp32(tokens_, sizes_.head_size);
      backend_.sinusoids({.positions = bench.indices(tokens_, sizes_.length).ids,
                          .frequencies = bench.input_fp32(1, sizes_.head_size / 2),
                          .out = angles});
      time("rotary", 2 * layers_, traffic(turned, 2), [&] { backend_.rotary({turned, angles}); });
    }
    if (fp8_) return;

    // None of the rest counts toward the total.
    const Matrix in = bench.input(tokens_, width_);
    const Matrix out = args.forward.out;
    const Matrix gain = bench.input(1, sizes_.head_size);
    const GradientSum d_gain{bench.output_fp32(1, gain.cols)};
    time("head norm", 0, traffic(in, 2), [&] { backend_.head_norm({in, gain, 1e-5F, out}); });
    time("head norm, backward", 0, traffic(in, 2),
         [&] { backend_.head_norm_backward({in, gain, 1e-5F, in, out, d_gain}); });
    // One more segment, which is empty, makes the batch ragged without changing its work.
    std::vector<std::int32_t> offsets(sizes_.sequences + 2, static_cast<std::int32_t>(tokens_));
    for (int i = 0; i < sizes_.sequences; ++i) {
      offsets[i] = static_cast<std::int32_t>(i * sizes_.length);
    }
    args.forward.query_segments = {bench.place(offsets), sizes_.sequences + 1, sizes_.length};
    args.forward.key_segments = args.forward.query_segments;
    both("attention, ragged", 0);
    args.forward.dropout = bench.dropout();
    both("attention with dropout", 0);
  }

  void norm() {
    Workbench bench(backend_, kBf16, kBf16);
    const auto rows = [&] { return bench.input(tokens_, width_); };
    const bool bias = !model_.is_llama;
    const Matrix gain = bench.input(1, width_);
    AddNormArgs forward{rows(),
                        rows(),
                        {},
                        gain,
                        bias ? gain : Matrix{},
                        1e-5F,
                        rows(),
                        rows(),
                        bench.output_fp32(tokens_, 2)};
    forward.byproducts = byproducts(bench, forward.out, false);
    AddNormBackwardArgs backward{.d_out = rows(),
                                 .d_sum = rows(),
                                 .sum = forward.sum,
                                 .stats = forward.stats,
                                 .gain = gain,
                                 .d_residual = rows(),
                                 .d_gain = {bench.output_fp32(1, width_)},
                                 .d_bias = {bias ? bench.output_fp32(1, width_) : Matrix{}},
                                 .byproducts = byproducts(bench, forward.out, bias)};
    const double calls = 2 * layers_ + 1;
    const Cost cost = traffic(forward.sum, 4 + byproduct_passes());
    const auto normalize = [&] { backend_.add_norm(forward); };
    const auto gradient = [&] { backend_.add_norm_backward(backward); };
    try_apart(calls, time("add and norm", calls, cost, normalize), forward.byproducts, forward.out,
              normalize);
    try_apart(calls, time("add and norm, backward", calls, cost, gradient), backward.byproducts,
              backward.d_residual, gradient);
  }

  /// Times a kernel without its `byproducts`, and a pass of their own after it.
  void try_apart(double calls, double fused, Byproducts& byproducts, const Matrix& result,
                 const std::function<void()>& kernel) {
    if (!byproducts) return;
    const Byproducts wanted = std::exchange(byproducts, {});
    const double apart = seconds_per_run(backend_, [&] {
      kernel();
      backend_.take_byproducts(result, wanted);
    });
    byproducts = wanted;
    fmt::print("  with its byproducts taken apart: {:.0f} us\n", apart * 1e6);
    savings_["taking byproducts apart"] += calls * std::max(fused - apart, 0.0);
  }

  void activation() {
    Workbench bench(backend_, kBf16, kBf16);
    const bool gated = model_.is_llama;
    const Matrix in = bench.input(tokens_, gated ? 2 * model_.ffn : model_.ffn);
    const Matrix out = bench.output(tokens_, model_.ffn);
    const Matrix d_in = gated ? bench.output(in.rows, in.cols) : out;
    const Activation kind = gated ? Activation::kSilu : Activation::kGelu;
    ActivationArgs forward{kind, in, out, {}, 1, byproducts(bench, out, false)};
    ActivationBackwardArgs backward{kind, in, out, d_in, {}, 1, byproducts(bench, d_in, !gated)};
    const auto activate = [&] { backend_.activation(forward); };
    const auto gradient = [&] { backend_.activation_backward(backward); };
    const std::string name = gated ? "SwiGLU" : "GELU";
    const double there =
        time(name, layers_, traffic(out, (gated ? 3 : 2) + byproduct_passes()), activate);
    try_apart(layers_, there, forward.byproducts, out, activate);
    const double back = time(name + ", backward", layers_,
                             traffic(d_in, (gated ? 2.5 : 3) + byproduct_passes()), gradient);
    try_apart(layers_, back, backward.byproducts, d_in, gradient);
    if (gated) return;

    const Matrix x = bench.input(tokens_, width_);
    const Matrix weight = bench.input(in.cols, width_, 0.05F);
    const MatmulArgs up{x, weight, in, false, true, false, bench.input(1, in.cols)};
    const MatmulArgs down{x, Matrix::dense(weight.data, kBf16, width_, in.cols), out};
    const auto seconds_of = [&](const MatmulArgs& args) {
      return seconds_per_run(backend_, [&] { backend_.matmul(args); });
    };
    try_variant("a fused GELU", layers_, seconds_of(up) + there, up,
                {.fusion = Fusion::kGelu, .extra = out});
    // The bias's gradient would then need a pass of its own.
    const double sums =
        seconds_per_run(backend_, [&] { backend_.take_byproducts(out, backward.byproducts); });
    try_variant("a fused GELU gradient", layers_, std::max(seconds_of(down) + back - sums, 1e-6),
                down, {.fusion = Fusion::kGeluGradient, .extra = in});
  }

  /// In chunks of about the size that training takes, and then of twice that.
  void classifier() {
    Workbench bench(backend_, kBf16, kBf16);
    const Matrix table = bench.input(round_up(sizes_.vocab, 64), width_);
    const std::int64_t chunks = ceil_div(tokens_ * table.rows * 2, backend_.info().logit_bytes);
    const auto in_chunks = [&](const std::string& name, std::int64_t count) {
      const std::int64_t rows = std::min(tokens_, round_up(ceil_div(tokens_, count), 64));
      const double calls = static_cast<double>(tokens_) / static_cast<double>(rows);
      const Matrix logits = bench.output(rows, table.rows);
      const auto all = products(bench, bench.input(rows, width_), table, logits, {});
      const CrossEntropyArgs args{logits,
                                  sizes_.vocab,
                                  bench.indices(rows, sizes_.vocab).ids,
                                  bench.place(std::vector<float>(rows, 1)),
                                  bench.output_fp32(1, rows).as<float>(),
                                  true};
      const double seconds = time_plain(name, calls, all);
      return seconds + calls * time(name + ", cross-entropy", calls, traffic(logits, 2),
                                    [&] { backend_.cross_entropy(args); });
    };
    const double today = in_chunks("classifier", chunks);
    if (fp8_) return;
    const auto counted = std::pair(total_, savings_);
    const double larger = in_chunks("(in larger chunks)", ceil_div(chunks, 2));
    std::tie(total_, savings_) = counted;
    savings_["twice the logits at a time"] = std::max(today - larger, 0.0);
  }

  GpuBackend& backend_;
  Model model_;
  bool fp8_;
  ProbeSizes sizes_ = model_.sizes;
  double layers_ = model_.layers;
  std::int64_t tokens_ = sizes_.tokens();
  std::int64_t width_ = sizes_.width();
  double total_ = 0;
  std::map<std::string, double> savings_;
};

void profile(const std::vector<std::string_view>& words) {
  const bool rehearse = words.size() == 2 && words[1] == "--rehearse";
  if (words.size() != (rehearse ? 2 : 1) || (words[0] != "gpt2" && words[0] != "qwen")) {
    throw InputError("usage: gpu_kernels gpt2|qwen [--rehearse]");
  }
  Model model = words[0] == "gpt2" ? kGpt2 : kQwen;
  if (rehearse) model = {{1, 8, 2, 1, 8, 100}, 1, 32, model.is_llama};
  SoloCommunicator solo;
  const auto backend = open_device(solo, {.choice = DeviceChoice::kCuda});
  auto& gpu = dynamic_cast<GpuBackend&>(*backend);
  Profile(gpu, model, false).run();
  if (model.is_llama && gpu.info().eight_bit == EightBit::kFp8) Profile(gpu, model, true).run();
}

}  // namespace
}  // namespace troupe::compute

int main(int argc, char** argv) try {
  troupe::compute::profile({argv + 1, argv + argc});
} catch (const std::exception& error) {
  fmt::print(stderr, "gpu_kernels: {}\n", error.what());
  return EXIT_FAILURE;
}
