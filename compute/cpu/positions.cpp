// The kernels that tell a model where a token stands. Highway compiles this file once for each
// instruction set.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compute/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/positions.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "compute/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

/// Writes the sines, the cosines and a zero.
inline void write_waves(const Matrix& frequencies, std::int32_t position, float* waves) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const int64_t count = frequencies.cols;
  // Highway's sine is accurate only for small angles.
  for (int64_t i = 0; i < count; ++i) {
    const double angle = static_cast<float>(position) * frequencies.as<float>()[i];
    waves[i] = static_cast<float>(angle - kTurn * std::nearbyint(angle * (1 / kTurn)));
  }
  for_vectors(0, count, [&](int64_t i, auto n) {
    const Floats angle = load(waves + i, n);
    store(Floats(hn::Sin(kFloatTag, angle.v)), waves + i, n);
    store(Floats(hn::Cos(kFloatTag, angle.v)), waves + count + i, n);
  });
  waves[2 * count] = 0;
}

template <class T>
TROUPE_KERNEL void sinusoids(const SinusoidArgs& args, Range rows, float* scratch) {
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    write_waves(args.frequencies, args.positions[r], scratch);
    T* out = row_of<T>(args.out, r);
    for_vectors(0, args.out.cols, [&](int64_t i, auto n) {
      Floats value = load(scratch + i, n);
      if (args.base) value += load(row_of<T>(args.base, r) + i, n);
      if (args.bias) value += load(args.bias.as<T>() + i, n);
      store(value, out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void rotary(const RotaryArgs& args, Range rows) {
  const int64_t half = args.angles.cols / 2;
  const Floats direction(args.inverse ? -1.0F : 1.0F);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const auto* angles = row_of<float>(args.angles, r);
    T* row = row_of<T>(args.values, r);
    for_vectors(0, half, [&](int64_t i, auto n) {
      const Floats sine = load(angles + i, n) * direction;
      const Floats cosine = load(angles + half + i, n);
      for (int64_t at = i; at < args.values.cols; at += 2 * half) {
        const Floats x = load(row + at, n);
        const Floats y = load(row + at + half, n);
        store(x * cosine - y * sine, row + at, n);
        store(y * cosine + x * sine, row + at + half, n);
      }
    });
  }
}

// Both kernels of the relative bias work on diagonals, which are numbered by key - query +
// queries - 1. Diagonal d has its keys d - (keys - 1) after their queries.

template <class T>
void relative_bias(const RelativeBiasArgs& args, Range heads, float* scratch) {
  const int64_t keys = args.bias.cols;
  const int64_t queries = args.bias.rows / args.table.cols;
  T* diagonals = reinterpret_cast<T*>(scratch);
  for (int64_t head = heads.begin; head < heads.end; ++head) {
    for (int64_t d = 0; d < queries + keys - 1; ++d) {
      diagonals[d] = row_of<T>(args.table, args.buckets.row(d - (keys - 1)))[head];
    }
    for (int64_t query = 0; query < queries; ++query) {
      std::copy_n(diagonals + (queries - 1 - query), keys,
                  row_of<T>(args.bias, head * queries + query));
    }
  }
}

TROUPE_KERNEL void relative_bias_backward(const RelativeBiasBackwardArgs& args, Range heads,
                                          float* scratch) {
  const Matrix& d_table = args.d_table.values;
  const int64_t keys = args.d_bias.cols;
  const int64_t queries = args.d_bias.rows / d_table.cols;
  for (int64_t head = heads.begin; head < heads.end; ++head) {
    std::fill_n(scratch, queries + keys - 1, 0.0F);
    for (int64_t query = 0; query < queries; ++query) {
      const auto* d_row = row_of<float>(args.d_bias, head * queries + query);
      float* sums = scratch + (queries - 1 - query);
      for_vectors(0, keys, [&](int64_t i, auto n) {
        store(load(sums + i, n) + load(d_row + i, n), sums + i, n);
      });
    }
    for (int64_t row = 0; !args.d_table.accumulate && row < d_table.rows; ++row) {
      row_of<float>(d_table, row)[head] = 0;
    }
    for (int64_t d = 0; d < queries + keys - 1; ++d) {
      row_of<float>(d_table, args.buckets.row(d - (keys - 1)))[head] += scratch[d];
    }
  }
}

PositionKernels position_kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return PositionKernels{sinusoids<T>, rotary<T>, relative_bias<T>, relative_bias_backward};
  });
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(position_kernels_for);

PositionKernels select_position_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(position_kernels_for)(dtype);
}

}  // namespace troupe::compute::cpu
#endif
