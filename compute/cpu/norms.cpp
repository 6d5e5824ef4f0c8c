// Layer and RMS norms. Highway compiles this file once for each instruction set.
#include <algorithm>
#include <cmath>

#include "compute/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/norms.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

// The norms take this many rows through each of their passes together. One short row alone would
// wait on the latency of its sums.
constexpr int64_t kNormRows = 8;

template <class T>
void add_norm_block(const AddNormArgs& args, Range rows) {
  const int64_t width = args.out.cols;
  const float per_column = 1 / static_cast<float>(width);
  const Dropout dropout = args.dropout;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* residual = args.residual ? row_of<T>(args.residual, r) : nullptr;
    const T* update = row_of<T>(args.update, r);
    T* sum = row_of<T>(args.sum, r);
    const RandomKey key = dropout.active() ? dropout.row_key(r) : RandomKey{};
    Floats total(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      Floats value = load(update + i, n);
      if (dropout.active()) value = value * dropout_factor(dropout, key, i);
      if (residual != nullptr) value += load(residual + i, n);
      store(value, sum + i, n);
      total += load(sum + i, n);
    });
    row_of<float>(args.stats, r)[0] = args.bias ? sum_of_lanes(total) * per_column : 0;
  }
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    auto* stats = row_of<float>(args.stats, r);
    const Floats mean(stats[0]);
    Floats squares(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats centred = in_lanes(load(sum + i, n) - mean, n, 0);
      squares += centred * centred;
    });
    stats[1] = 1 / std::sqrt(sum_of_lanes(squares) * per_column + args.epsilon);
  }
  const T* gain = args.gain.as<T>();
  const T* bias = args.bias.as<T>();
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    T* out = row_of<T>(args.out, r);
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats shift = bias != nullptr ? load(bias + i, n) : Floats(0.0F);
      store((load(sum + i, n) - mean) * scale * load(gain + i, n) + shift, out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void add_norm(const AddNormArgs& args, Range rows) {
  for (int64_t r = rows.begin; r < rows.end; r += kNormRows) {
    add_norm_block<T>(args, {r, std::min(r + kNormRows, rows.end)});
  }
}

template <class T>
void add_norm_backward_block(const AddNormBackwardArgs& args, Range rows, float* d_gain,
                             float* d_bias) {
  const int64_t width = args.sum.cols;
  const float per_column = 1 / static_cast<float>(width);
  const T* gain = args.gain.as<T>();
  const bool is_centred = static_cast<bool>(args.d_bias.values);
  // Per row: the means of the normalized row's gradient, and of that times the normalized row.
  std::array<std::array<float, 2>, kNormRows> means{};
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    const T* d_out = row_of<T>(args.d_out, r);
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    Floats plain(0.0F);
    Floats weighted(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats normalized = (load(sum + i, n) - mean) * scale;
      const Floats d_y = load(d_out + i, n);
      const Floats d_normalized = d_y * load(gain + i, n);
      plain += d_normalized;
      weighted += d_normalized * normalized;
      store(load(d_gain + i, n) + d_y * normalized, d_gain + i, n);
      if (is_centred) store(load(d_bias + i, n) + d_y, d_bias + i, n);
    });
    means[r - rows.begin] = {is_centred ? sum_of_lanes(plain) * per_column : 0,
                             sum_of_lanes(weighted) * per_column};
  }
  const Dropout dropout = args.dropout;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    const T* d_out = row_of<T>(args.d_out, r);
    const T* d_sum = args.d_sum ? row_of<T>(args.d_sum, r) : nullptr;
    T* d_residual = row_of<T>(args.d_residual, r);
    T* d_update = dropout.active() ? row_of<T>(args.d_update, r) : nullptr;
    const RandomKey key = dropout.active() ? dropout.row_key(r) : RandomKey{};
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    const Floats plain(means[r - rows.begin][0]);
    const Floats weighted = Floats(means[r - rows.begin][1]) * scale;
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats d_normalized = load(d_out + i, n) * load(gain + i, n);
      Floats d_x = (d_normalized - plain - (load(sum + i, n) - mean) * weighted) * scale;
      if (d_sum != nullptr) d_x += load(d_sum + i, n);
      store(d_x, d_residual + i, n);
      if (d_update != nullptr) store(d_x * dropout_factor(dropout, key, i), d_update + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void add_norm_backward(const AddNormBackwardArgs& args, Range rows, float* d_gain,
                                     float* d_bias) {
  for (int64_t r = rows.begin; r < rows.end; r += kNormRows) {
    add_norm_backward_block<T>(args, {r, std::min(r + kNormRows, rows.end)}, d_gain, d_bias);
  }
}

template <class T>
float inverse_rms(const T* values, int64_t count, float epsilon) {
  Floats squares(0.0F);
  for_vectors(0, count,
              [&](int64_t i, auto n) { squares += load(values + i, n) * load(values + i, n); });
  return 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(count) + epsilon);
}

template <class T>
TROUPE_KERNEL void head_norm(const HeadNormArgs& args, Range rows) {
  const int64_t size = args.gain.cols;
  const T* gain = args.gain.as<T>();
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    for (int64_t first = 0; first < args.in.cols; first += size) {
      const T* in = row_of<T>(args.in, r) + first;
      T* out = row_of<T>(args.out, r) + first;
      const Floats scale(inverse_rms(in, size, args.epsilon));
      for_vectors(0, size, [&](int64_t i, auto n) {
        store(load(in + i, n) * scale * load(gain + i, n), out + i, n);
      });
    }
  }
}

template <class T>
TROUPE_KERNEL void head_norm_backward(const HeadNormBackwardArgs& args, Range rows, float* d_gain) {
  const int64_t size = args.gain.cols;
  const T* gain = args.gain.as<T>();
  std::fill_n(d_gain, size, 0.0F);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    for (int64_t first = 0; first < args.in.cols; first += size) {
      const T* in = row_of<T>(args.in, r) + first;
      const T* d_out = row_of<T>(args.d_out, r) + first;
      T* d_in = row_of<T>(args.d_in, r) + first;
      const Floats scale(inverse_rms(in, size, args.epsilon));
      Floats weighted(0.0F);
      for_vectors(0, size, [&](int64_t i, auto n) {
        const Floats product = load(d_out + i, n) * (load(in + i, n) * scale);
        weighted += product * load(gain + i, n);
        store(load(d_gain + i, n) + product, d_gain + i, n);
      });
      const Floats along = Floats(sum_of_lanes(weighted) / static_cast<float>(size)) * scale;
      for_vectors(0, size, [&](int64_t i, auto n) {
        store((load(d_out + i, n) * load(gain + i, n) - load(in + i, n) * along) * scale, d_in + i,
              n);
      });
    }
  }
}

NormKernels norm_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return NormKernels{add_norm<T>, add_norm_backward<T>, head_norm<T>, head_norm_backward<T>};
  });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(norm_kernels_for);

NormKernels select_norm_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(norm_kernels_for)(dtype);
}

}  // namespace troupe::compute::cpu
#endif
