#include "compute/cuda/kernels/sweep.cuh"

namespace troupe::compute::cuda {
namespace {

/// One kernel serves all kinds, as a branch for each pack costs nothing beside its loads.
template <class Body>
__device__ __forceinline__ void with_function(Activation kind, Body body) {
  if (kind == Activation::kGelu) return body(Gelu{});
  if (kind == Activation::kSilu) return body(Silu{});
  if (kind == Activation::kRelu) return body(Relu{});
  body(Identity{});
}

template <class Args, int N>
__device__ __forceinline__ void drop_and_scale(Floats<N>& values, const Args& args,
                                               std::int64_t row, int col) {
  if (args.dropout.active()) drop(values, args.dropout, args.dropout.row_key(row), col);
  values *= args.scale;
}

template <class T, int N, bool Gated>
struct Activate : SweepWork<ActivationArgs, T, N> {
  struct Inputs {
    Pack<T, N> in;
    Pack<T, N> gates;
  };

  __device__ __forceinline__ static Inputs load_inputs(const ActivationArgs& args, std::int64_t row,
                                                       int col) {
    const T* in = element<T>(args.in, row, col);
    return {load_pack<N>(in), Gated ? load_pack<N>(in + args.out.cols) : Pack<T, N>{}};
  }

  template <class Take>
  __device__ __forceinline__ static void make(const ActivationArgs& args, const Inputs& inputs,
                                              std::int64_t row, int col, Take take) {
    Floats<N> values = unpack(inputs.in);
    with_function(args.kind, [&]<class Function>(Function) {
      TROUPE_UNROLL
      for (float& value : values.at) value = Function::value(value);
    });
    if constexpr (Gated) values *= unpack(inputs.gates);
    drop_and_scale(values, args, row, col);
    take(col, store(element<T>(args.out, row, col), values));
  }
};

template <class T, int N, bool Gated>
struct ActivateBackward : SweepWork<ActivationBackwardArgs, T, N> {
  static constexpr int kRows = Gated ? 2 : 4;
  static constexpr int kParts = Gated ? 2 : 1;

  struct Inputs {
    Pack<T, N> in;
    Pack<T, N> gates;
    Pack<T, N> d_out;
  };

  __device__ __forceinline__ static Inputs load_inputs(const ActivationBackwardArgs& args,
                                                       std::int64_t row, int col) {
    const T* in = element<T>(args.in, row, col);
    return {load_pack<N>(in), Gated ? load_pack<N>(in + args.d_out.cols) : Pack<T, N>{},
            load_pack<N>(element<T>(args.d_out, row, col))};
  }

  template <class Take>
  __device__ __forceinline__ static void make(const ActivationBackwardArgs& args,
                                              const Inputs& inputs, std::int64_t row, int col,
                                              Take take) {
    Floats<N> d_in = unpack(inputs.d_out);
    drop_and_scale(d_in, args, row, col);
    Floats<N> d_gates = d_in;
    const Floats<N> in = unpack(inputs.in);
    with_function(args.kind, [&]<class Function>(Function) {
      TROUPE_UNROLL
      for (int i = 0; i < N; ++i) {
        d_in.at[i] *= Function::slope(in.at[i]);
        d_gates.at[i] *= Function::value(in.at[i]);
      }
    });
    if constexpr (Gated) {
      const int gate_col = col + static_cast<int>(args.d_out.cols);
      take(gate_col, store(element<T>(args.d_in, row, gate_col), d_gates));
      d_in *= unpack(inputs.gates);
    }
    take(col, store(element<T>(args.d_in, row, col), d_in));
  }
};

}  // namespace

void activation(const Queue& queue, const ActivationArgs& args) {
  const bool is_plain = args.in.cols == args.out.cols && !args.dropout.active() && args.scale == 1;
  if (is_plain && args.kind == Activation::kGelu && !args.byproducts) {
    return gelu(queue, args.in, args.out);
  }
  with_access({args.in, args.out}, [&]<class T, int N>(Access<T, N>) {
    const auto run =
        args.in.cols > args.out.cols ? sweep<Activate<T, N, true>> : sweep<Activate<T, N, false>>;
    run(queue, args, args.out, args.byproducts);
  });
}

void activation_backward(const Queue& queue, const ActivationBackwardArgs& args) {
  with_access({args.in, args.d_out, args.d_in}, [&]<class T, int N>(Access<T, N>) {
    const auto run = args.in.cols > args.d_out.cols ? sweep<ActivateBackward<T, N, true>>
                                                    : sweep<ActivateBackward<T, N, false>>;
    run(queue, args, args.d_in, args.byproducts);
  });
}

}  // namespace troupe::compute::cuda
