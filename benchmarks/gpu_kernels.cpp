// Usage: gpu_kernels [SEQUENCES [LENGTH]]
// Times each kernel of a GPT-2 124M micro-batch on its own, to show where a step's time goes.
#include <fmt/core.h>

#include <cstdlib>
#include <exception>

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

class Profile {
 public:
  Profile(Backend& backend, std::int64_t sequences, std::int64_t length)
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
    fmt::print("together {:.1f} ms, or {:.0f} tokens/s without the embedding and the update\n",
               total_ * 1e3, tokens_ / total_);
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

  void time(const std::string& name, double calls, Cost cost, const std::function<void()>& work) {
    const double seconds = seconds_per_run(backend_, work);
    total_ += calls * seconds;
    fmt::print("{:<34}{:>6.3g}{:>11.0f}{:>11.2f}{:>12.3g} {}\n", name, calls, seconds * 1e6,
               calls * seconds * 1e3, cost.amount / seconds, cost.unit);
  }

  void products(const std::string& name, double calls, const MatmulArgs& forward,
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
    time(name, calls, cost, [&] { backend_.matmul(forward); });
    time(name + ", input gradient", calls, cost, [&] { backend_.matmul(d_x); });
    time(name + ", weight gradient", calls, cost, [&] { backend_.matmul(d_weight); });
  }

  void linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    Workbench bench(backend_, dtype_, dtype_);
    const Matrix y = bench.output(tokens_, outputs);
    products(name, kLayers,
             {.a = bench.input(tokens_, inputs),
              .b = bench.input(outputs, inputs),
              .out = y,
              .transpose_b = true,
              .bias = bench.input(1, outputs)},
             bench);
    const GradientSum d_bias{bench.output_fp32(1, outputs)};
    time(name + ", bias gradient", kLayers, traffic(y, 1), [&] { backend_.sum_rows(y, d_bias); });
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
    time("GELU", kLayers, traffic(in, 2), [&] { backend_.activation({.in = in, .out = out}); });
    time("GELU, backward", kLayers, traffic(in, 3),
         [&] { backend_.activation_backward({.in = in, .d_out = out, .d_in = out}); });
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

  Backend& backend_;
  DType dtype_;
  std::int64_t sequences_;
  std::int64_t length_;
  std::int64_t tokens_;
  double total_ = 0;
};

}  // namespace
}  // namespace troupe::compute

int main(int argc, char** argv) try {
  troupe::compute::SoloCommunicator solo;
  const auto backend = open_device(solo, {.choice = troupe::compute::DeviceChoice::kCuda});
  troupe::compute::Profile(*backend, argc > 1 ? std::stoul(argv[1]) : 32,
                           argc > 2 ? std::stoul(argv[2]) : 1024)
      .run();
} catch (const std::exception& error) {
  fmt::print(stderr, "gpu_kernels: {}\n", error.what());
  return EXIT_FAILURE;
}
