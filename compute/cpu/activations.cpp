// The activations. Highway compiles this file once for each instruction set.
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

ActivationKernels activation_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return ActivationKernels{activation<T>, activation_backward<T>};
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
