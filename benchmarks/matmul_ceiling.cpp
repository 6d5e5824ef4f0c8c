// Times the three products of linear layers, each alone and with its operands in the cache.
//
//   matmul_ceiling fp32|bf16|int8 THREADS TOKENS,INPUTS,OUTPUTS...
//
// Prints a JSON line for each product, with the median milliseconds of troupe and of oneDNN. oneDNN
// is spared all packing: it gets a plain left operand, and the right one in the layout of its
// choice.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <dnnl.hpp>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "compute/cpu/cpu_backend.h"
#include "compute/digest.h"
#include "compute/parallel/solo_communicator.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

using Work = std::function<void()>;

/// The median milliseconds of each. They take turns, so that both meet the same machine.
std::array<double, 2> race(const std::array<Work, 2>& contenders) {
  using Clock = std::chrono::steady_clock;
  for (const Work& work : contenders) work();
  std::array<std::vector<double>, 2> times;
  const auto enough = Clock::now() + std::chrono::milliseconds(60);
  while (times[0].size() < 3 || Clock::now() < enough) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      const auto start = Clock::now();
      contenders.at(i)();
      times.at(i).push_back(
          std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
  }
  for (auto& own : times) std::ranges::sort(own);
  return {times[0][times[0].size() / 2], times[1][times[1].size() / 2]};
}

class Timer {
 public:
  Timer(const std::string& precision, int threads)
      : is_int8_(precision == "int8"),
        dtype_(precision == "fp32" ? DType::kFloat32 : DType::kBfloat16),
        backend_(make_cpu_backend(communicator_, threads)) {}

  void time_layer(std::int64_t tokens, std::int64_t inputs, std::int64_t outputs) {
    const Buffer x = filled(dtype_, tokens, inputs);
    const Buffer weight = filled(dtype_, outputs, inputs);
    const Buffer y = filled(dtype_, tokens, outputs);
    time("forward",
         {.a = x, .b = weight, .out = filled(dtype_, tokens, outputs), .transpose_b = true});
    time("d_input", {.a = y, .b = weight, .out = filled(dtype_, tokens, inputs)});
    time("d_weight",
         {.a = y, .b = x, .out = filled(DType::kFloat32, outputs, inputs), .transpose_a = true});
    kept_.clear();
  }

 private:
  /// With numbers of all kinds, as zeros would let the processor run faster.
  Buffer filled(DType dtype, std::int64_t rows, std::int64_t cols) {
    const Buffer row = arena_.allocate(DType::kFloat32, 1, cols + 64);
    for (std::int64_t i = 0; i < row.cols; ++i)
      row.as<float>()[i] = std::sin(static_cast<float>(i));
    Buffer matrix = kept_.emplace_back(arena_.allocate(dtype, rows, cols));
    for (std::int64_t r = 0; r < rows; ++r) {
      backend_->convert(row.slice_cols(r % 64, cols), matrix.slice_rows(r, 1));
    }
    return matrix;
  }

  Quantized quantized(std::int64_t lines, std::int64_t depth, bool is_right) {
    const Buffer matrix = filled(dtype_, lines, depth);
    const Digest digest(arena_, matrix, {.quantized_rows = true, .is_right = is_right});
    backend_->take_byproducts(matrix, digest.places());
    kept_.push_back(digest.rows.memory);
    return digest.rows;
  }

  Work troupes(const MatmulArgs& args, std::int64_t depth) {
    if (!is_int8_) return [this, args] { backend_->matmul(args); };
    const QuantizedMatmulArgs in_int8{quantized(args.out.rows, depth, false),
                                      quantized(args.out.cols, depth, true), args.out};
    return [this, in_int8] { backend_->quantized_matmul(in_int8); };
  }

  Work onednns(const MatmulArgs& args, std::int64_t depth) {
    using Type = dnnl::memory::data_type;
    using Tag = dnnl::memory::format_tag;
    const auto type_of = [](const Matrix& m) {
      return m.dtype == DType::kFloat32 ? Type::f32 : Type::bf16;
    };
    const dnnl::memory::desc a({args.out.rows, depth}, is_int8_ ? Type::u8 : type_of(args.a),
                               Tag::ab);
    const dnnl::memory::desc b({depth, args.out.cols}, is_int8_ ? Type::s8 : type_of(args.b),
                               Tag::any);
    const dnnl::memory::desc out({args.out.rows, args.out.cols}, type_of(args.out), Tag::ab);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(engine_, a, b, out);
#else
    const dnnl::matmul::primitive_desc plan({a, b, out}, engine_);
#endif
    const auto words = static_cast<std::int64_t>(plan.weights_desc().get_size() / size_of(dtype_));
    const std::unordered_map<int, dnnl::memory> operands{
        {DNNL_ARG_SRC, {a, engine_, args.a.data}},
        {DNNL_ARG_WEIGHTS,
         {plan.weights_desc(), engine_, filled(dtype_, ceil_div(words, 4096), 4096).data}},
        {DNNL_ARG_DST, {out, engine_, args.out.data}}};
    return [this, operands, product = dnnl::matmul(plan)] { product.execute(stream_, operands); };
  }

  void time(const char* name, const MatmulArgs& args) {
    const std::int64_t depth = args.transpose_a ? args.a.rows : args.a.cols;
    const auto [ours, theirs] = race({troupes(args, depth), onednns(args, depth)});
    fmt::print(R"({{"product": "{}", "flop": {}, "troupe_ms": {:.4f}, "onednn_ms": {:.4f}}})"
               "\n",
               name, 2 * args.out.size() * depth, ours, theirs);
  }

  bool is_int8_;
  DType dtype_;
  SoloCommunicator communicator_;
  std::unique_ptr<Backend> backend_;
  Arena arena_{*backend_};
  std::vector<Buffer> kept_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

}  // namespace
}  // namespace troupe::compute

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  troupe::compute::Timer timer(words.at(1), std::stoi(words.at(2)));
  for (std::size_t i = 3; i < words.size(); ++i) {
    std::istringstream layer(words[i]);
    std::array<std::int64_t, 3> sizes{};
    for (std::int64_t& size : sizes) (layer >> size).ignore();
    timer.time_layer(sizes[0], sizes[1], sizes[2]);
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
