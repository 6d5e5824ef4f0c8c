// Usage: gpu_kernels [SEQUENCES [LENGTH]]
// Times each kernel of a GPT-2 124M micro-batch on its own, to show where a step's time goes,
// beside variants of its products and the kernels that a Llama has instead.
#include <fmt/core.h>

#include <cstdlib>
#include <exception>
#include <map>

#include "compute/cuda/module.h"
#include "compute/device.h"
#include "compute/device_probes.h"
#include "compute/device_timing.h"
#include "compute/parallel/solo_communicator.h"

namespace troupe::compute {
namespace {

constexpr std::int64_t kLayers = 12;
constexpr std::int64_t kWidth = 768;
constexpr std::int64_t kHeads = 12;
constexpr std::int64_t kClasses = 50257;
constexpr std::int64_t kPaddedClasses = 50304;

constexpr int kAlgorithms = 8;

using Fusion = MatmulVariant::Fusion;

class Profile {
 public:
  Profile(GpuBackend& backend, std::int64_t sequences, std::int64_t length)
      : backend_(backend),
        dtype_(backend.info().supports_bf16 ? DType::kBfloat16 : DType::kFloat32),
        sequences_(sequences),
        length_(length),
        tokens_(sequences * length) {}

  void run() {
    fmt::print("{}, {} x {} tokens\n", backend_.info().description, sequences_, length_);
    fmt::print("{:<34}{:>6}{:>11}{:>11}{:>12}\n", "kernel", "calls", "us each", "ms in all",
               "rate");
    linear("qkv", kWidth, 3 * kWidth);
    linear("attention out", kWidth, kWidth);
    linear("mlp in", kWidth, 4 * kWidth);
    linear("mlp out", 4 * kWidth, kWidth);
    attention();
    norm();
    activation();
    classifier();
    llama();
    fmt::print("together {:.1f} ms, or {:.0f} tokens/s without the embedding and the update\n",
               total_ * 1e3, tokens_ / total_);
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
    return {matrix.bytes() * passes / 1e12, "TB/s"};
  }

  double time(const std::string& name, double calls, Cost cost, const std::function<void()>& work) {
    const double seconds = seconds_per_run(backend_, work);
    total_ += calls * seconds;
    fmt::print("{:<34}{:>6.3g}{:>11.0f}{:>11.2f}{:>12.3g} {}\n", name, calls, seconds * 1e6,
               calls * seconds * 1e3, cost.amount / seconds, cost.unit);
    return seconds;
  }

  /// Times a variant's algorithms from its rank on, and notes what the fastest saves, if anything,
  /// over `today`: the seconds of the kernels that it would replace.
  void try_variant(const std::string& name, double calls, double today, const MatmulArgs& args,
                   MatmulVariant variant) {
    const int runs = 1 + static_cast<int>(0.01 / today);
    std::string times;
    double best = today;
    for (; variant.rank < kAlgorithms && backend_.try_matmul(args, variant); ++variant.rank) {
      const double seconds =
          seconds_per_run(backend_, runs, [&] { backend_.try_matmul(args, variant); });
      times += fmt::format(" {}:{:.0f}", variant.rank, seconds * 1e6);
      best = std::min(best, seconds);
    }
    fmt::print("  {}: {:.0f} us today; by rank{}\n", name, today * 1e6,
               times.empty() ? " none" : times);
    savings_[name] += calls * (today - best);
  }

  void product(const std::string& name, double calls, Cost cost, const MatmulArgs& args) {
    const double today = time(name, calls, cost, [&] { backend_.matmul(args); });
    try_variant("another algorithm", calls, today, args, {.rank = 1});
  }

  /// `unfused` is what `fusion` does away with.
  void try_fusion(const std::string& name, const MatmulArgs& args, Fusion fusion,
                  const Matrix& extra, const std::function<void()>& unfused) {
    const double today = seconds_per_run(backend_, [&] {
      backend_.matmul(args);
      unfused();
    });
    try_variant(name, kLayers, today, args, {.fusion = fusion, .extra = extra});
  }

  /// Returns the product for the weight's gradient.
  MatmulArgs products(const std::string& name, double calls, const MatmulArgs& forward,
                      Workbench& bench) {
    const Matrix& x = forward.a;
    const Matrix& weight = forward.b;
    const Cost cost = flops(2.0 * x.size() * weight.rows);
    const MatmulArgs d_x{.a = forward.out, .b = weight, .out = bench.output(x.rows, x.cols)};
    const MatmulArgs d_weight{.a = forward.out,
                              .b = x,
                              .out = bench.input_fp32(weight.rows, weight.cols),
                              .transpose_a = true,
                              .accumulate = true};
    product(name, calls, cost, forward);
    product(name + ", input gradient", calls, cost, d_x);
    product(name + ", weight gradient", calls, cost, d_weight);
    return d_weight;
  }

  void linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    Workbench bench(backend_, dtype_, dtype_);
    const Matrix y = bench.output(tokens_, outputs);
    const MatmulArgs d_weight = products(name, kLayers,
                                         {.a = bench.input(tokens_, inputs),
                                          .b = bench.input(outputs, inputs),
                                          .out = y,
                                          .transpose_b = true,
                                          .bias = bench.input(1, outputs)},
                                         bench);
    const GradientSum d_bias{bench.output_fp32(1, outputs)};
    const auto sum = [&] { backend_.sum_rows(y, d_bias); };
    time(name + ", bias gradient", kLayers, traffic(y, 1), sum);
    try_fusion("a fused bias gradient", d_weight, Fusion::kBiasGradient, d_bias.values, sum);
  }

  void attention() {
    Workbench bench(backend_, dtype_, dtype_);
    const AttentionArgs forward =
        bench.self_attention({sequences_, length_, kHeads, kHeads, kWidth / kHeads});
    AttentionBackwardArgs args = bench.backward_of(forward);
    const double count = 2.0 * tokens_ * length_ * kWidth;
    const auto both = [&](const std::string& name, double calls) {
      time(name, calls, flops(count), [&] { backend_.attention(args.forward); });
      time(name + ", backward", calls, flops(2.5 * count),
           [&] { backend_.attention_backward(args); });
    };
    both("attention", kLayers);
    // One more segment, which is empty, makes the batch ragged without changing its work.
    std::vector<std::int32_t> offsets(sequences_ + 2, static_cast<std::int32_t>(tokens_));
    for (int i = 0; i < sequences_; ++i) offsets[i] = static_cast<std::int32_t>(i * length_);
    args.forward.query_segments = {bench.place(offsets), sequences_ + 1, length_};
    args.forward.key_segments = args.forward.query_segments;
    both("attention, ragged", 0);
    args.forward.dropout = bench.dropout();
    both("attention with dropout", 0);
  }

  void norm() {
    Workbench bench(backend_, dtype_, dtype_);
    const auto rows = [&] { return bench.input(tokens_, kWidth); };
    const Matrix gain = bench.input(1, kWidth);
    const AddNormArgs forward{
        rows(), rows(), {}, gain, gain, 1e-5F, rows(), rows(), bench.output_fp32(tokens_, 2)};
    const AddNormBackwardArgs backward{.d_out = rows(),
                                       .d_sum = rows(),
                                       .sum = forward.sum,
                                       .stats = forward.stats,
                                       .gain = gain,
                                       .d_residual = rows(),
                                       .d_gain = {bench.output_fp32(1, kWidth)},
                                       .d_bias = {bench.output_fp32(1, kWidth)}};
    const Cost cost = traffic(forward.sum, 4);
    time("add and norm", 2 * kLayers + 1, cost, [&] { backend_.add_norm(forward); });
    time("add and norm, backward", 2 * kLayers + 1, cost,
         [&] { backend_.add_norm_backward(backward); });
  }

  void activation() {
    Workbench bench(backend_, dtype_, dtype_);
    const Matrix in = bench.input(tokens_, 4 * kWidth);
    const Matrix out = bench.output(tokens_, 4 * kWidth);
    const auto gelu = [&] { backend_.activation({.in = in, .out = out}); };
    const auto gradient = [&] {
      backend_.activation_backward({.in = in, .d_out = out, .d_in = out});
    };
    time("GELU", kLayers, traffic(in, 2), gelu);
    time("GELU, backward", kLayers, traffic(in, 3), gradient);

    const Matrix x = bench.input(tokens_, kWidth);
    const Matrix weight = bench.input(4 * kWidth, kWidth, 0.05F);
    try_fusion(
        "a fused GELU",
        {.a = x, .b = weight, .out = in, .transpose_b = true, .bias = bench.input(1, in.cols)},
        Fusion::kGelu, out, gelu);
    try_fusion("a fused GELU gradient",
               {.a = x, .b = Matrix::dense(weight.data, dtype_, kWidth, in.cols), .out = out},
               Fusion::kGeluGradient, in, gradient);
  }

  /// None of these counts toward the total.
  void llama() {
    Workbench bench(backend_, dtype_, dtype_);
    const Matrix in = bench.input(tokens_, 4 * kWidth);
    const Matrix d_in = bench.output(in.rows, in.cols);
    const Matrix out = bench.output(tokens_, 2 * kWidth);
    time("SwiGLU", 0, traffic(out, 3), [&] { backend_.activation({Activation::kSilu, in, out}); });
    time("SwiGLU, backward", 0, traffic(out, 5),
         [&] { backend_.activation_backward({Activation::kSilu, in, out, d_in}); });
    const Matrix gain = bench.input(1, kWidth / kHeads);
    const GradientSum d_gain{bench.output_fp32(1, gain.cols)};
    const Matrix angles = bench.input_fp32(tokens_, gain.cols);
    time("head norm", 0, traffic(in, 2), [&] { backend_.head_norm({in, gain, 1e-5F, d_in}); });
    time("head norm, backward", 0, traffic(in, 2),
         [&] { backend_.head_norm_backward({in, gain, 1e-5F, in, d_in, d_gain}); });
    time("rotary", 0, traffic(out, 2), [&] { backend_.rotary({out, angles}); });
  }

  void classifier() {
    Workbench bench(backend_, dtype_, dtype_);
    const std::int64_t rows = std::min<std::int64_t>(tokens_, 8192);
    const double calls = static_cast<double>(tokens_) / rows;
    const Matrix logits = bench.output(rows, kPaddedClasses);
    products("classifier", calls,
             {bench.input(rows, kWidth), bench.input(kPaddedClasses, kWidth), logits, false, true},
             bench);
    const CrossEntropyArgs args{logits,
                                kClasses,
                                bench.indices(rows, kClasses).ids,
                                bench.place(std::vector<float>(rows, 1)),
                                bench.output_fp32(1, rows).as<float>(),
                                true};
    time("cross-entropy", calls, traffic(logits, 2), [&] { backend_.cross_entropy(args); });
  }

  GpuBackend& backend_;
  DType dtype_;
  std::int64_t sequences_;
  std::int64_t length_;
  std::int64_t tokens_;
  double total_ = 0;
  std::map<std::string, double> savings_;
};

}  // namespace
}  // namespace troupe::compute

int main(int argc, char** argv) try {
  troupe::compute::SoloCommunicator solo;
  const auto backend = open_device(solo, {.choice = troupe::compute::DeviceChoice::kCuda});
  troupe::compute::Profile(dynamic_cast<troupe::compute::GpuBackend&>(*backend),
                           argc > 1 ? std::stoul(argv[1]) : 32,
                           argc > 2 ? std::stoul(argv[2]) : 1024)
      .run();
} catch (const std::exception& error) {
  fmt::print(stderr, "gpu_kernels: {}\n", error.what());
  return EXIT_FAILURE;
}
