// The LSTM cell, and whole layers of small ones. Highway compiles this file once for each
// instruction set.
#include <algorithm>

#include "compute/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/lstm.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

using Gates = LstmGates<Floats>;

template <class T, class Lanes>
Gates load_gates(const T* from, int64_t width, Lanes n) {
  return {load(from, n), load(from + width, n), load(from + 2 * width, n),
          load(from + 3 * width, n)};
}

template <class T, class Lanes>
void store_gates(const Gates& gates, T* to, int64_t width, Lanes n) {
  store(gates.input, to, n);
  store(gates.forget, to + width, n);
  store(gates.candidate, to + 2 * width, n);
  store(gates.output, to + 3 * width, n);
}

/// A step's rows lie far apart, so each is asked for a step early, a line at a time.
template <class T>
void prefetch_at(const T* element, int64_t distance) {
  __builtin_prefetch(element + distance, 0, 2);
}

template <class T>
void prefetch_gates(const T* row, int64_t i, int64_t distance) {
  prefetch_at(row + 4 * i, distance);
  prefetch_at(row + 4 * i + 2 * kLanes, distance);
}

template <class T>
TROUPE_KERNEL void lstm_step(const LstmStepArgs& args, Range segments) {
  const int64_t width = args.hidden.cols;
  for (int64_t s = segments.begin; s < segments.end; ++s) {
    if (args.step.time >= args.step.length(s)) continue;
    const int64_t row = args.step.row(s);
    T* gates = row_of<T>(args.gates, row);
    const T* recurrent = row_of<T>(args.recurrent, s);
    T* hidden = row_of<T>(args.hidden, s);
    auto* cell = row_of<float>(args.cell, s);
    T* out = row_of<T>(args.out, row);
    T* hidden_before = row_of<T>(args.hidden_before, row);
    auto* cell_before = row_of<float>(args.cell_before, row);
    const int64_t next = args.step.reversed ? -width : width;
    for_vectors(0, width, [&](int64_t i, auto n) {
      prefetch_gates(gates, i, 4 * next);
      prefetch_at(out + i, next);
      prefetch_at(hidden_before + i, next);
      prefetch_at(cell_before + i, next);
      const Gates a = load_gates(gates + i, width, n);
      const Gates b = load_gates(recurrent + i, width, n);
      const Gates open = Gates{a.input + b.input, a.forget + b.forget, a.candidate + b.candidate,
                               a.output + b.output}
                             .activated();
      const Floats new_cell = open.cell(load(cell + i, n));
      const Floats new_hidden = open.hidden(new_cell);
      store_gates(open, gates + i, width, n);
      store(load(hidden + i, n), hidden_before + i, n);
      store(load(cell + i, n), cell_before + i, n);
      store(new_cell, cell + i, n);
      store(new_hidden, hidden + i, n);
      store(new_hidden, out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void lstm_step_backward(const LstmStepBackwardArgs& args, Range segments) {
  const int64_t width = args.d_cell.cols;
  for (int64_t s = segments.begin; s < segments.end; ++s) {
    T* d_recurrent = row_of<T>(args.d_recurrent, s);
    const int64_t steps_left = args.step.length(s) - args.step.time;
    if (steps_left <= 0) {
      std::fill_n(d_recurrent, 4 * width, T{});
      continue;
    }
    const int64_t row = args.step.row(s);
    const Matrix& later = steps_left == 1 ? args.d_last_hidden : args.d_next_hidden;
    const T* d_later = later ? row_of<T>(later, s) : nullptr;
    const T* d_out = args.d_out ? row_of<T>(args.d_out, row) : nullptr;
    const T* gates = row_of<T>(args.gates, row);
    const auto* cell_before = row_of<float>(args.cell_before, row);
    T* d_row = row_of<T>(args.d_gates, row);
    auto* d_cells = row_of<float>(args.d_cell, s);
    const int64_t next = args.step.reversed ? width : -width;
    for_vectors(0, width, [&](int64_t i, auto n) {
      prefetch_gates(gates, i, 4 * next);
      prefetch_gates(d_row, i, 4 * next);
      prefetch_at(cell_before + i, next);
      if (d_out != nullptr) prefetch_at(d_out + i, next);
      Floats d_hidden = d_out != nullptr ? load(d_out + i, n) : Floats(0.0F);
      if (d_later != nullptr) d_hidden += load(d_later + i, n);
      Floats d_cell = load(d_cells + i, n);
      const Gates d_gates =
          load_gates(gates + i, width, n).backward(load(cell_before + i, n), d_hidden, d_cell);
      store_gates(d_gates, d_recurrent + i, width, n);
      store_gates(d_gates, d_row + i, width, n);
      store(d_cell, d_cells + i, n);
    });
  }
}

/// Multiplies one thread's rows by the same weights again and again, which it packs only once.
template <class T>
class RepeatedProduct {
 public:
  /// The product is [rows, depth] by [depth, cols]. Given no memory, it only counts.
  RepeatedProduct(int64_t rows, int64_t depth, int64_t cols, float* memory)
      : size_{round_up(rows, kTileRows), round_up(cols, kTileCols),
              ceil_div(depth, Words<T>::kPerWord)},
        padded_depth_(round_up(size_.depth, kLanes)),
        memory_(memory) {}

  [[nodiscard]] std::size_t bytes() const {
    return (padded_depth_ * size_.cols + size_.rows * (padded_depth_ + kTileCols)) * sizeof(float);
  }

  void pack(const Matrix& weights, bool transposed) const {
    const int64_t cols = transposed ? weights.rows : weights.cols;
    for (int64_t first = 0; first < cols; first += kTileCols) {
      const int64_t count = std::min(kTileCols, cols - first);
      if (transposed) {
        pack_transposed<T>(weights.slice_rows(first, count), panel(first));
      } else {
        pack_down<T>(weights.slice_cols(first, count), weights.rows, panel(first));
      }
    }
  }

  void run(const Matrix& in, const Matrix& out) const {
    const Rows left{panel(size_.cols).data, padded_depth_};
    const Rows sums{left.row(size_.rows), kTileCols};
    pack_along<T>(in, size_.rows, left);
    for (int64_t first = 0; first < out.cols; first += kTileCols) {
      multiply<T, false>(left.along(), panel(first), sums, {size_.rows, kTileCols, size_.depth});
      unpack<T>(sums, out.slice_cols(first, std::min(kTileCols, out.cols - first)),
                [](int64_t /*row*/) { return 1.0F; });
    }
  }

 private:
  [[nodiscard]] Rows panel(int64_t first) const {
    return {memory_ + first * padded_depth_, kTileCols};
  }

  ProductSize size_;
  int64_t padded_depth_;
  float* memory_;
};

template <class T>
std::size_t scratch_bytes(int64_t segments, const Matrix& weights) {
  return std::max(RepeatedProduct<T>(segments, weights.cols, weights.rows, nullptr).bytes(),
                  RepeatedProduct<T>(segments, weights.rows, weights.cols, nullptr).bytes());
}

/// At least 1, so that backward writes the gradient of empty segments too.
inline int64_t steps_of(const LstmStep& step, Range segments) {
  int64_t steps = 1;
  for (int64_t s = segments.begin; s < segments.end; ++s) steps = std::max(steps, step.length(s));
  return steps;
}

template <class T>
TROUPE_KERNEL void layer(LstmStepArgs args, const Matrix& weights, Range segments, float* scratch) {
  const RepeatedProduct<T> product(segments.size(), weights.cols, weights.rows, scratch);
  product.pack(weights, /*transposed=*/true);
  const int64_t steps = steps_of(args.step, segments);
  for (args.step.time = 0; args.step.time < steps; ++args.step.time) {
    product.run(args.hidden.slice_rows(segments.begin, segments.size()),
                args.recurrent.slice_rows(segments.begin, segments.size()));
    lstm_step<T>(args, segments);
  }
}

template <class T>
TROUPE_KERNEL void layer_backward(LstmStepBackwardArgs args, const Matrix& weights, Range segments,
                                  float* scratch) {
  const RepeatedProduct<T> product(segments.size(), weights.rows, weights.cols, scratch);
  product.pack(weights, /*transposed=*/false);
  for (args.step.time = steps_of(args.step, segments) - 1; args.step.time >= 0; --args.step.time) {
    lstm_step_backward<T>(args, segments);
    product.run(args.d_recurrent.slice_rows(segments.begin, segments.size()),
                args.d_next_hidden.slice_rows(segments.begin, segments.size()));
  }
}

LstmKernels lstm_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return LstmKernels{lstm_step<T>, lstm_step_backward<T>, scratch_bytes<T>, layer<T>,
                       layer_backward<T>};
  });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(lstm_kernels_for);

LstmKernels select_lstm_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(lstm_kernels_for)(dtype);
}

}  // namespace troupe::compute::cpu
#endif
