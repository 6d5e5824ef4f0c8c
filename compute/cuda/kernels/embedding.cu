#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

template <class T, int N>
__global__ void __launch_bounds__(kBlock) embedding_kernel(EmbeddingArgs args) {
  const auto [token, col] = own_cell<N>(args.out.cols);
  if (token >= args.out.rows) return;
  const std::int32_t id = args.indices.ids[token];
  Floats<N> values{};
  if (id != args.scaling.blank) values = load<N>(element<T>(args.table, id, col));
  values *= args.scaling.scale;
  if (args.second_table.data != nullptr) {
    values += load<N>(element<T>(args.second_table, args.second_indices.ids[token], col));
  }
  store(element<T>(args.out, token, col), values);
}

// Backward cuts the tokens, sorted by id, into equal chunks, so that one frequent id cannot hold up
// the rest. The chunk in which an id starts adds to the table. A later chunk that goes on with that
// id leaves a carry, and a second launch adds each id's carries. So a row has one writer at a time.
constexpr int kChunk = 32;

struct ScatterParams {
  EmbeddingBackwardArgs args;
  /// fp32, one row for each chunk.
  Matrix carries;
};

__device__ std::int32_t sorted_id(const Indices& indices, std::int64_t at) {
  return indices.ids[indices.order[at]];
}

__device__ bool has_carry(const Indices& indices, std::int64_t chunk, std::int32_t id) {
  const std::int64_t first = chunk * kChunk;
  return chunk > 0 && first < indices.count && sorted_id(indices, first) == id &&
         sorted_id(indices, first - 1) == id;
}

template <int N>
__device__ void add_to(float* to, Floats<N> values) {
  values += load<N>(to);
  store(to, values);
}

template <class T, int N>
__global__ void __launch_bounds__(kBlock) scatter_kernel(ScatterParams params) {
  const auto& [d_out, indices, d_table, scaling] = params.args;
  const auto [chunk, col] = own_cell<N>(d_out.cols);
  const std::int64_t end = smaller((chunk + 1) * kChunk, indices.count);
  for (std::int64_t at = chunk * kChunk; at < end;) {
    const std::int32_t id = sorted_id(indices, at);
    Floats<N> sums{};
    for (; at < end && sorted_id(indices, at) == id; ++at) {
      sums += load<N>(element<T>(d_out, indices.order[at], col));
    }
    if (id == scaling.blank) continue;
    sums *= scaling.scale;
    if (has_carry(indices, chunk, id)) {
      store(element<float>(params.carries, chunk, col), sums);
    } else {
      add_to(element<float>(d_table, id, col), sums);
    }
  }
}

template <int N>
__global__ void __launch_bounds__(kBlock) add_carries_kernel(ScatterParams params) {
  const Indices& indices = params.args.indices;
  auto [chunk, col] = own_cell<N>(params.carries.cols);
  if (chunk >= params.carries.rows) return;
  const std::int32_t id = sorted_id(indices, chunk * kChunk);
  if (id == params.args.scaling.blank) return;
  if (!has_carry(indices, chunk, id) || has_carry(indices, chunk - 1, id)) return;
  Floats<N> sums{};
  for (; has_carry(indices, chunk, id); ++chunk) {
    sums += load<N>(element<float>(params.carries, chunk, col));
  }
  add_to(element<float>(params.args.d_table, id, col), sums);
}

}  // namespace

void embedding(const Queue& queue, const EmbeddingArgs& args) {
  with_access({args.out, args.table, args.second_table}, [&]<class T, int N>(Access<T, N>) {
    launch(queue, embedding_kernel<T, N>, thread_per_item(args.out.size() / N), args);
  });
}

void embedding_backward(const Queue& queue, const EmbeddingBackwardArgs& args) {
  const Matrix carries =
      scratch_matrix(queue, ceil_div(args.indices.count, kChunk), args.d_out.cols);
  with_access({args.d_out, args.d_table}, [&]<class T, int N>(Access<T, N>) {
    const Grid grid = thread_per_item(carries.size() / N);
    launch(queue, scatter_kernel<T, N>, grid, {args, carries});
    launch(queue, add_carries_kernel<N>, grid, {args, carries});
  });
}

}  // namespace troupe::compute::cuda
