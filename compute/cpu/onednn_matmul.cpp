#include "compute/cpu/onednn_matmul.h"

#include <array>
#include <dnnl.hpp>
#include <map>
#include <vector>

#include "compute/cpu/pages.h"
#include "core/error.h"

namespace troupe::compute::cpu {
namespace {

// Batches of ever new sizes must not grow the cache without end.
constexpr std::size_t kMostPrimitives = 1024;

using Key = std::array<std::int64_t, 14>;

Key key_of(const MatmulArgs& args, bool b_is_packed) {
  const auto number = [](auto value) { return static_cast<std::int64_t>(value); };
  return {args.out.rows,
          args.out.cols,
          args.a.rows,
          args.a.cols,
          args.a.stride,
          args.b.stride,
          args.out.stride,
          number(args.a.dtype),
          number(args.out.dtype),
          number(args.transpose_a),
          number(args.transpose_b),
          number(args.accumulate),
          number(static_cast<bool>(args.bias)),
          number(b_is_packed)};
}

using Layout = dnnl::memory::desc;
using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;

Layout describe(const Matrix& matrix, bool transpose = false) {
  const Type type = matrix.dtype == DType::kBfloat16  ? Type::bf16
                    : matrix.dtype == DType::kFloat32 ? Type::f32
                                                      : Type::s32;
  using Dims = dnnl::memory::dims;
  return transpose ? Layout({matrix.cols, matrix.rows}, type, Dims{1, matrix.stride})
                   : Layout({matrix.rows, matrix.cols}, type, Dims{matrix.stride, 1});
}

std::pair<Layout, Layout> describe_operands(const MatmulArgs& args, bool b_is_packed) {
  if (args.a.dtype == DType::kInt32) {
    const std::int64_t depth = 4 * args.a.cols;
    return {{{args.a.rows, depth}, Type::u8, Tag::ab},
            {{depth, args.out.cols}, Type::s8, Tag::BA16a64b4a}};
  }
  const std::int64_t depth = args.transpose_b ? args.b.cols : args.b.rows;
  return {describe(args.a, args.transpose_a),
          b_is_packed ? Layout({depth, args.out.cols}, Type::bf16, Tag::BA16a64b2a)
                      : describe(args.b, args.transpose_b)};
}

struct Primitive {
  Primitive(const dnnl::engine& engine, const MatmulArgs& args, bool b_is_packed) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (args.accumulate) {
      dnnl::post_ops after;
      after.append_sum();
      attributes.set_post_ops(after);
    }
    const auto [a, b] = describe_operands(args, b_is_packed);
    const dnnl::memory::desc bias = args.bias ? describe(args.bias) : dnnl::memory::desc();
    const dnnl::memory::desc out = describe(args.out);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(engine, a, b, bias, out, attributes);
#else
    const dnnl::matmul::primitive_desc plan({a, b, bias, out}, attributes, engine);
#endif
    matmul = dnnl::matmul(plan);
    scratch_bytes = plan.scratchpad_desc().get_size();

    const auto bind = [&](int role, const dnnl::memory::desc& layout) {
      arguments.push_back({role, memories.emplace_back(layout, engine, nullptr).get()});
    };
    bind(DNNL_ARG_SRC, a);
    bind(DNNL_ARG_WEIGHTS, b);
    bind(DNNL_ARG_DST, out);
    bind(DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc());
    if (args.bias) bind(DNNL_ARG_BIAS, bias);
  }

  dnnl::matmul matmul;
  std::size_t scratch_bytes = 0;
  /// In the order a, b, out, scratch, bias.
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

}  // namespace

struct OneDnnMatmul::State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<Key, Primitive> primitives;
  Scratch scratch;
};

OneDnnMatmul::OneDnnMatmul() : state_(std::make_unique<State>()) {}

OneDnnMatmul::~OneDnnMatmul() = default;

bool OneDnnMatmul::has_amx() {
  // Each set's number includes the bits of the sets that it extends.
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_amx);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

void OneDnnMatmul::run(const MatmulArgs& args, void* packed_b) try {
  if (state_->primitives.size() > kMostPrimitives) state_->primitives.clear();
  const Primitive& primitive =
      state_->primitives
          .try_emplace(key_of(args, packed_b != nullptr), state_->engine, args, packed_b != nullptr)
          .first->second;
  const std::array<void*, 5> data = {
      args.a.data, packed_b != nullptr ? packed_b : args.b.data, args.out.data,
      state_->scratch.reserve(primitive.scratch_bytes), args.bias.data};
  for (std::size_t i = 0; i < primitive.memories.size(); ++i)
    primitive.memories[i].set_data_handle(data.at(i));
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.matmul.get(), state_->stream.get(),
                                                 static_cast<int>(primitive.arguments.size()),
                                                 primitive.arguments.data()),
                          "could not run a matrix product");
} catch (const dnnl::error& error) {
  throw DeviceError(std::string("oneDNN: ") + error.what());
}

}  // namespace troupe::compute::cpu
