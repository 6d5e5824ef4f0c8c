// Turns bf16 matrices into int8 operands. Highway compiles this file once for each instruction set.
//
// A slab is 64 numbers of a line, and its word j holds numbers j, 16 + j, 32 + j and 48 + j. Any
// order serves that both operands share, and this one needs no shuffles.
#include "compute/cpu/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/quantize.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

#if TROUPE_AVX512
constexpr int64_t kSlab = 4 * kSlabWords;
/// Flipping a byte's top bit adds 128 to it.
constexpr std::uint32_t kTopBits = 0x80808080U;

/// Magnitudes compare as their bits do, with NaN above all.
Floats higher(Floats a, Floats b) { return floats_of(Bits(hn::Max(bits_of(a).v, bits_of(b).v))); }
Floats magnitude(Floats value) { return floats_of(bits_of(value) & Bits(0x7FFFFFFFU)); }

/// Zeros beyond the matrix, unless `kInside` says that nothing is.
template <bool kInside>
Floats values_at(const Matrix& in, int64_t r, int64_t i) {
  if (kInside || (r < in.rows && i + kLanes <= in.cols)) return load(row_of<Bfloat16>(in, r) + i);
  return load(copy_edge<Bfloat16, kLanes>(in, r, i).data());
}

/// The words whose bytes are `value(0)` to `value(3)`, scaled and rounded.
template <class Value>
Floats words_of(Floats inverse_scale, const Value& value) {
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const auto whole = [&](int64_t j) {
    return bits_of(Floats(hn::MulAdd(value(j).v, inverse_scale.v, Floats(12582912.0F).v)));
  };
  const Bits low(0xFFU);
  return floats_of((whole(0) & low) | (whole(1) & low) << 8U | (whole(2) & low) << 16U |
                   whole(3) << 24U);
}

Floats as_left(Floats words) { return floats_of(bits_of(words) ^ Bits(kTopBits)); }

/// `square` has a vector for each word of a slab, and a lane for each line from `line` on.
void store_right(const Square& square, const Int8Layout& out, int64_t line, int64_t slab,
                 std::int32_t* excess) {
  auto* sums = reinterpret_cast<float*>(excess + line);
  float* to = out.panels.at(line, slab * kSlabWords);
  std::array<Floats, 4> partial{load(sums), Floats(0.0F), Floats(0.0F), Floats(0.0F)};
#pragma GCC unroll 16
  for (int64_t k = 0; k < kSlabWords; ++k) {
    store(square[k], to + k * Int8Layout::kPanelCols);
    partial[k % 4] =
        Words<std::int8_t>::dot_add(floats_of(Bits(kTopBits)), square[k], partial[k % 4]);
  }
  store(floats_of(bits_of(partial[0]) + bits_of(partial[1]) + bits_of(partial[2]) +
                  bits_of(partial[3])),
        sums);
}

/// Raises the column peaks, if there are any, and returns the row's own.
float row_peak(const Matrix& in, int64_t r, float* peaks) {
  const auto* row = row_of<Bfloat16>(in, r);
  Floats peak(0.0F);
  for_vectors(0, in.cols, [&](int64_t i, auto n) {
    const Floats size = magnitude(load(row + i, n));
    peak = higher(peak, size);
    if (peaks != nullptr) store(higher(load(peaks + i), size), peaks + i);
  });
  return hn::GetLane(floats_of(Bits(hn::MaxOfLanes(kBitsTag, bits_of(peak).v))).v);
}

TROUPE_KERNEL void quantize_rows(const Matrix& shared_in, Range rows, float* peaks,
                                 const Quantized& to) {
  const Matrix in = shared_in;
  for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
    const int64_t count = std::min(kLanes, rows.end - first);
    std::array<float, kLanes> factors{};
    for (int64_t i = 0; i < count; ++i) factors[i] = row_peak(in, first + i, peaks);
    if (!to) continue;

    const Int8Layout out(to);
    const Floats scales = LineScale::of_int8(load(factors.data()));
    store(scales, out.scales + first, FirstLanes{count});
    store(quotient(Floats(1.0F), scales), factors.data());
    const auto words = [&]<bool kInside>(int64_t i, int64_t slab) {
      return words_of(Floats(factors[i]), [&](int64_t j) {
        return values_at<kInside>(in, first + i, slab * kSlab + j * kLanes);
      });
    };
    const int64_t whole_slabs = in.cols / kSlab;
    const int64_t slabs = ceil_div(in.cols, kSlab);
    if (!to.is_right) {
      for (int64_t i = 0; i < count; ++i) {
        float* line = out.left_line(first + i);
        for (int64_t slab = 0; slab < slabs; ++slab) {
          store(as_left(slab < whole_slabs ? words.operator()<true>(i, slab)
                                           : words.operator()<false>(i, slab)),
                line + slab * kSlabWords);
        }
      }
      continue;
    }
    std::fill_n(out.excess + first, kLanes, 0);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      const bool is_inside = slab < whole_slabs && count == kLanes;
      Square square;
      for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = is_inside ? words.operator()<true>(i, slab) : words.operator()<false>(i, slab);
        __builtin_prefetch(row_of<Bfloat16>(in, first + kLanes + i) + slab * kSlab, 0, 2);
        __builtin_prefetch(row_of<Bfloat16>(in, first + kLanes + i) + slab * kSlab + kSlab / 2, 0,
                           2);
      }
      transpose(square);
      store_right(square, out, first, slab, out.excess);
    }
  }
}

TROUPE_KERNEL void merge_peaks(const float* other, int64_t count, float* peaks) {
  for_vectors(0, count, [&](int64_t i, auto n) {
    store(higher(load(other + i, n), load(peaks + i, n)), peaks + i, n);
  });
}

TROUPE_KERNEL void quantize_columns(const Matrix& shared_in, const float* peaks, Range slabs,
                                    const Quantized& to, std::int32_t* excess) {
  const Matrix in = shared_in;
  const Int8Layout out(to);
  for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
    const int64_t first = slab * kSlab;
    const auto* next = reinterpret_cast<const std::byte*>(row_of<Bfloat16>(in, first + kSlab));
    for_vectors(0, in.cols, [&](int64_t line, auto n) {
      const Floats scales = LineScale::of_int8(load(peaks + line, n));
      if (slab == 0) store(scales, out.scales + line);
      const Floats factors = quotient(Floats(1.0F), scales);
      const bool is_inside = first + kSlab <= in.rows && line + kLanes <= in.cols;
      Square square;
      for (int64_t k = 0; k < kSlabWords; ++k, next += 128) {
        const auto words = [&]<bool kInside>() {
          return words_of(factors, [&](int64_t j) {
            return values_at<kInside>(in, first + j * kLanes + k, line);
          });
        };
        square[k] =
            is_inside ? words.template operator()<true>() : words.template operator()<false>();
        __builtin_prefetch(next, 0, 2);
        __builtin_prefetch(next + 64, 0, 2);
      }
      if (to.is_right) return store_right(square, out, line, slab, excess);
      transpose(square);
      for (int64_t i = 0; i < kLanes; ++i) {
        float* place = out.left_line(line + i) + slab * kSlabWords;
        __builtin_prefetch(place + 2 * kLanes * out.panels.depth, 1, 2);
        store(as_left(square[i]), place);
      }
    });
  }
}
#endif

QuantizeKernels quantize_kernels() {
#if TROUPE_AVX512
  if (has_vnni()) return {quantize_rows, merge_peaks, quantize_columns};
#endif
  return {};
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(quantize_kernels);

QuantizeKernels select_quantize_kernels() { return HWY_DYNAMIC_DISPATCH(quantize_kernels)(); }

}  // namespace troupe::compute::cpu
#endif
