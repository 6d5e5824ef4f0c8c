// A thread takes one pack of one segment's cells, with all four of their gates.
#include "compute/cuda/kernels/cells.cuh"

namespace troupe::compute::cuda {
namespace {

template <int N>
struct GatePacks {
  Floats<N> gates[4];

  template <class T>
  __device__ __forceinline__ void add(const Matrix& from, std::int64_t row, std::int64_t col) {
    TROUPE_UNROLL
    for (int g = 0; g < 4; ++g) gates[g] += load<N>(element<T>(from, row, col + from.cols / 4 * g));
  }

  template <class T>
  __device__ __forceinline__ void write(const Matrix& to, std::int64_t row,
                                        std::int64_t col) const {
    TROUPE_UNROLL
    for (int g = 0; g < 4; ++g) store(element<T>(to, row, col + to.cols / 4 * g), gates[g]);
  }

  [[nodiscard]] __device__ __forceinline__ LstmGates<float> get(int i) const {
    return {gates[0].at[i], gates[1].at[i], gates[2].at[i], gates[3].at[i]};
  }

  __device__ __forceinline__ void set(int i, const LstmGates<float>& values) {
    gates[0].at[i] = values.input;
    gates[1].at[i] = values.forget;
    gates[2].at[i] = values.candidate;
    gates[3].at[i] = values.output;
  }
};

template <class T, int N>
__global__ void __launch_bounds__(kBlock) lstm_step_kernel(LstmStepArgs args) {
  const auto [segment, col] = own_cell<N>(args.cell.cols);
  if (segment >= args.step.segments.count || args.step.time >= args.step.length(segment)) return;
  const std::int64_t row = args.step.row(segment);
  GatePacks<N> packs{};
  packs.template add<T>(args.gates, row, col);
  packs.template add<T>(args.recurrent, segment, col);
  Floats<N> cell = load<N>(element<float>(args.cell, segment, col));
  Floats<N> hidden = load<N>(element<T>(args.hidden, segment, col));
  store(element<float>(args.cell_before, row, col), cell);
  store(element<T>(args.hidden_before, row, col), hidden);
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    const LstmGates<float> gates = packs.get(i).activated();
    packs.set(i, gates);
    cell.at[i] = gates.cell(cell.at[i]);
    hidden.at[i] = gates.hidden(cell.at[i]);
  }
  packs.template write<T>(args.gates, row, col);
  store(element<float>(args.cell, segment, col), cell);
  store(element<T>(args.hidden, segment, col), hidden);
  store(element<T>(args.out, row, col), hidden);
}

template <class T, int N>
__global__ void __launch_bounds__(kBlock) lstm_step_backward_kernel(LstmStepBackwardArgs args) {
  const auto [segment, col] = own_cell<N>(args.d_cell.cols);
  if (segment >= args.step.segments.count) return;
  const std::int64_t steps_left = args.step.length(segment) - args.step.time;
  GatePacks<N> packs{};
  if (steps_left > 0) {
    const std::int64_t row = args.step.row(segment);
    packs.template add<T>(args.gates, row, col);
    const Floats<N> cell_before = load<N>(element<float>(args.cell_before, row, col));
    Floats<N> d_cell = load<N>(element<float>(args.d_cell, segment, col));
    Floats<N> d_hidden = load_optional<N, T>(args.d_out, row, col);
    d_hidden += steps_left == 1 ? load_optional<N, T>(args.d_last_hidden, segment, col)
                                : load_optional<N, T>(args.d_next_hidden, segment, col);
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) {
      packs.set(i, packs.get(i).backward(cell_before.at[i], d_hidden.at[i], d_cell.at[i]));
    }
    store(element<float>(args.d_cell, segment, col), d_cell);
    packs.template write<T>(args.d_gates, row, col);
  }
  packs.template write<T>(args.d_recurrent, segment, col);
}

}  // namespace

void lstm_step(const Queue& queue, const LstmStepArgs& args) {
  const std::int64_t cells = args.step.segments.count * args.cell.cols;
  with_access({args.gates, args.recurrent, args.hidden, args.cell, args.out, args.hidden_before,
               args.cell_before},
              [&]<class T, int N>(Access<T, N>) {
                launch(queue, lstm_step_kernel<T, N>, thread_per_item(cells / N), args);
              });
}

void lstm_step_backward(const Queue& queue, const LstmStepBackwardArgs& args) {
  const std::int64_t cells = args.step.segments.count * args.d_cell.cols;
  with_access({args.gates, args.cell_before, args.d_out, args.d_last_hidden, args.d_next_hidden,
               args.d_cell, args.d_gates, args.d_recurrent},
              [&]<class T, int N>(Access<T, N>) {
                launch(queue, lstm_step_backward_kernel<T, N>, thread_per_item(cells / N), args);
              });
}

}  // namespace troupe::compute::cuda
