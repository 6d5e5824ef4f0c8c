#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

/// Each thread has this many loads of an operand in flight, which an H100 needs to fill its bus.
constexpr int kMapPacks = 2;

struct Copy {
  static constexpr bool kBinary = false;
  __device__ static float apply(float a, float /*b*/) { return a; }
};

struct Addition {
  static constexpr bool kBinary = true;
  __device__ static float apply(float a, float b) { return a + b; }
};

struct GeluValue {
  static constexpr bool kBinary = false;
  __device__ static float apply(float in, float /*b*/) { return Gelu::value(in); }
};

template <class In, class Out>
struct MapParams {
  const In* a;
  const In* b;
  Out* out;
  std::int64_t count;
};

template <class Op, class In, class Out, int N>
__global__ void __launch_bounds__(kBlock) map_kernel(MapParams<In, Out> params) {
  const std::int64_t first = (block_from_last() * kMapPacks * kBlock + threadIdx.x) * N;
  Pack<In, N> a[kMapPacks] = {};
  Pack<In, N> b[kMapPacks] = {};
  TROUPE_UNROLL
  for (int p = 0; p < kMapPacks; ++p) {
    const std::int64_t at = first + p * kBlock * N;
    if (at >= params.count) continue;
    a[p] = load_pack<N>(params.a + at);
    if constexpr (Op::kBinary) b[p] = load_pack<N>(params.b + at);
  }
  TROUPE_UNROLL
  for (int p = 0; p < kMapPacks; ++p) {
    const std::int64_t at = first + p * kBlock * N;
    if (at >= params.count) continue;
    Floats<N> values = unpack(a[p]);
    const Floats<N> others = unpack(b[p]);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) values.at[i] = Op::apply(values.at[i], others.at[i]);
    store(params.out + at, values);
  }
}

template <class Op, class In, class Out>
void map_as(const Queue& queue, const Matrix& a, const Matrix& b, const Matrix& out) {
  const auto run = [&]<int N>(Access<In, N>, std::int64_t first, std::int64_t count) {
    launch(queue, map_kernel<Op, In, Out, N>, thread_per_item(ceil_div(count, N * kMapPacks)),
           {a.as<In>() + first, b.as<In>() + first, out.as<Out>() + first, count});
  };
  in_packs_then_singly<In>(a.size(), {a.data, b.data, out.data}, run);
}

/// out = Op(a, b). A unary op is given `a` twice.
template <class Op>
void map(const Queue& queue, const Matrix& a, const Matrix& b, const Matrix& out) {
  with_type(a.dtype, [&]<class T>(T) { map_as<Op, T, T>(queue, a, b, out); });
}

struct ConvertParams {
  Matrix from;
  Matrix to;
};

template <class In, class Out, int N>
__global__ void __launch_bounds__(kBlock) convert_rows_kernel(ConvertParams params) {
  const auto [row, col] = own_cell<N>(params.from.cols);
  if (row >= params.from.rows) return;
  store(element<Out>(params.to, row, col), load<N>(element<In>(params.from, row, col)));
}

bool is_dense(const Matrix& matrix) { return matrix.rows <= 1 || matrix.stride == matrix.cols; }

struct RepeatParams {
  Matrix row;
  Matrix out;
  bool accumulate;
};

template <class T>
__global__ void __launch_bounds__(kBlock) repeat_row_kernel(RepeatParams params) {
  const auto [row, col] = own_cell<1>(params.out.cols);
  if (row >= params.out.rows) return;
  T* out = element<T>(params.out, row, col);
  store_one(out,
            load_one(element<T>(params.row, 0, col)) + (params.accumulate ? load_one(out) : 0));
}

}  // namespace

void convert(const Queue& queue, const Matrix& from, const Matrix& to) {
  if (from.size() == 0) return;
  with_type(to.dtype, [&]<class Out>(Out) {
    if (is_dense(from) && is_dense(to)) {
      return with_type(from.dtype,
                       [&]<class In>(In) { map_as<Copy, In, Out>(queue, from, from, to); });
    }
    with_access({from, to}, [&]<class In, int N>(Access<In, N>) {
      launch(queue, convert_rows_kernel<In, Out, N>, thread_per_item(from.size() / N), {from, to});
    });
  });
}

void add(const Queue& queue, const Matrix& a, const Matrix& b, const Matrix& out) {
  map<Addition>(queue, a, b, out);
}

void gelu(const Queue& queue, const Matrix& in, const Matrix& out) {
  map<GeluValue>(queue, in, in, out);
}

void repeat_row(const Queue& queue, const Matrix& row, const Matrix& out, bool accumulate) {
  with_type(out.dtype, [&]<class T>(T) {
    launch(queue, repeat_row_kernel<T>, thread_per_item(out.size()), {row, out, accumulate});
  });
}

}  // namespace troupe::compute::cuda
