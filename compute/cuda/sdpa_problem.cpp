#include "compute/cuda/sdpa_problem.h"

#include <cstdint>

namespace troupe::compute::cuda {
namespace {

/// Shorter sequences would never win back the time that planning takes.
constexpr std::int64_t kShortest = 128;

bool is_uniform(const Segments& segments, const Matrix& rows) {
  // A lone segment, such as a prompt or one chat, has any length, and seldom the same one twice.
  // Only round lengths are likely to have been chosen, and so to recur.
  const bool recurs = segments.count > 1 || rows.rows % 64 == 0 || rows.rows % 100 == 0;
  return recurs && segments.longest >= kShortest && segments.count * segments.longest == rows.rows;
}

bool suits_cudnn(const AttentionArgs& args) {
  return args.q.dtype == DType::kBfloat16 && !args.bias && !args.dropout.active() &&
         args.head_size() % 8 == 0 && is_uniform(args.query_segments, args.q) &&
         is_uniform(args.key_segments, args.k) && (!args.causal || args.q.rows == args.k.rows);
}

}  // namespace

std::optional<SdpaCall> as_sdpa_call(const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  if (!suits_cudnn(forward)) return std::nullopt;

  SdpaCall call{.problem{.scale = forward.scale, .causal = forward.causal}};
  bool aligned = true;
  const auto add = [&](void* data, const SdpaTensor& tensor) {
    aligned &= reinterpret_cast<std::uintptr_t>(data) % 16 == 0;
    call.tensors.push_back(data);
    call.problem.tensors.push_back(tensor);
  };
  const std::int64_t batch = forward.query_segments.count;
  const auto add_matrices = [&](std::initializer_list<Matrix> matrices) {
    const std::int64_t size = forward.head_size();
    for (const Matrix& matrix : matrices) {
      const std::int64_t length = matrix.rows / batch;
      aligned &= matrix.stride % 8 == 0;
      add(matrix.data, {{batch, matrix.cols / size, length, size},
                        {length * matrix.stride, size, matrix.stride, 1}});
    }
  };

  const std::int64_t queries = forward.query_segments.longest;
  add_matrices({forward.q, forward.k, forward.v, forward.out});
  add(forward.stats,
      {{batch, forward.heads, queries, 1}, {forward.heads * queries, queries, 1, 1}});
  if (args.d_out) add_matrices({args.d_out, args.d_q, args.d_k, args.d_v});
  return aligned ? std::optional(std::move(call)) : std::nullopt;
}

}  // namespace troupe::compute::cuda
