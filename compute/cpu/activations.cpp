// Activations and the LSTM cell. Highway compiles this file once for each instruction set.
#include <algorithm>

#include "compute/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/activations.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

/// What an activation's result is multiplied by, along one row.
struct Factors {
  Factors(const Dropout& site, float common, int64_t row)
      : dropout(site), key(site.active() ? site.row_key(row) : RandomKey{}), scale(common) {}

  Floats operator[](int64_t column) const {
    return dropout.active() ? scale * dropout_factor(dropout, key, column) : scale;
  }

  Dropout dropout;
  RandomKey key;
  Floats scale;
};

template <class T, class Function>
TROUPE_KERNEL void activate(const ActivationArgs& args, Range rows) {
  const int64_t width = args.out.cols;
  const bool gated = args.in.cols != width;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* in = row_of<T>(args.in, r);
    T* out = row_of<T>(args.out, r);
    const Factors factors(args.dropout, args.scale, r);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats value = Function::value(load(in + i, n)) * factors[i];
      store(gated ? value * load(in + width + i, n) : value, out + i, n);
    });
  }
}

template <class T, class Function>
TROUPE_KERNEL void activate_backward(const ActivationBackwardArgs& args, Range rows) {
  const int64_t width = args.d_out.cols;
  const bool gated = args.in.cols != width;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* in = row_of<T>(args.in, r);
    const T* d_out = row_of<T>(args.d_out, r);
    T* d_in = row_of<T>(args.d_in, r);
    const Factors factors(args.dropout, args.scale, r);
    if (!gated) {
      for_vectors(0, width, [&](int64_t i, auto n) {
        store(load(d_out + i, n) * factors[i] * Function::slope(load(in + i, n)), d_in + i, n);
      });
      continue;
    }
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats x = load(in + i, n);
      const Floats d_product = load(d_out + i, n) * factors[i];
      const Floats d_gate = d_product * load(in + width + i, n) * Function::slope(x);
      store(d_product * Function::value(x), d_in + width + i, n);
      store(d_gate, d_in + i, n);
    });
  }
}

template <class T>
void activation(const ActivationArgs& args, Range rows) {
  with_activation(args.kind, [&]<class Function>(Function) { activate<T, Function>(args, rows); });
}

template <class T>
void activation_backward(const ActivationBackwardArgs& args, Range rows) {
  with_activation(args.kind,
                  [&]<class Function>(Function) { activate_backward<T, Function>(args, rows); });
}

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
    std::copy_n(hidden, width, row_of<T>(args.hidden_before, row));
    std::copy_n(cell, width, row_of<float>(args.cell_before, row));
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Gates a = load_gates(gates + i, width, n);
      const Gates b = load_gates(recurrent + i, width, n);
      const Gates open = Gates{a.input + b.input, a.forget + b.forget, a.candidate + b.candidate,
                               a.output + b.output}
                             .activated();
      const Floats new_cell = open.cell(load(cell + i, n));
      store_gates(open, gates + i, width, n);
      store(new_cell, cell + i, n);
      store(open.hidden(new_cell), hidden + i, n);
    });
    std::copy_n(hidden, width, row_of<T>(args.out, row));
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
    auto* d_cells = row_of<float>(args.d_cell, s);
    for_vectors(0, width, [&](int64_t i, auto n) {
      Floats d_hidden = d_out != nullptr ? load(d_out + i, n) : Floats(0.0F);
      if (d_later != nullptr) d_hidden += load(d_later + i, n);
      Floats d_cell = load(d_cells + i, n);
      const Gates d_gates =
          load_gates(gates + i, width, n).backward(load(cell_before + i, n), d_hidden, d_cell);
      store_gates(d_gates, d_recurrent + i, width, n);
      store(d_cell, d_cells + i, n);
    });
    std::copy_n(d_recurrent, 4 * width, row_of<T>(args.d_gates, row));
  }
}

ActivationKernels activation_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return ActivationKernels{activation<T>, activation_backward<T>, lstm_step<T>,
                             lstm_step_backward<T>};
  });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(activation_kernels_for);

ActivationKernels select_activation_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(activation_kernels_for)(dtype);
}

}  // namespace troupe::compute::cpu
#endif
