// Turns bf16 matrices into int8 operands. Highway compiles this file once for each instruction set.
//
// A slab is 64 numbers of a line, and its word j holds numbers 2j, 2j + 1, 32 + 2j and 33 + 2j. Any
// order serves that both operands share, and this one moves nothing between lanes.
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
constexpr hn::ScalableTag<std::uint16_t> kPairTag;
constexpr int64_t kPairLanes = 2 * kLanes;
/// 32 bf16 values. Their magnitudes compare as their bits do, with NaN above all.
using Pairs = hn::Vec<hn::ScalableTag<std::uint16_t>>;

/// Zeros beyond the matrix.
Pairs pairs_at(const Matrix& in, int64_t r, int64_t i) {
  const int64_t count = r < in.rows ? std::clamp<int64_t>(in.cols - i, 0, kPairLanes) : 0;
  return Pairs{
      _mm512_maskz_loadu_epi16((std::uint64_t{1} << count) - 1, row_of<Bfloat16>(in, r) + i)};
}

Pairs pairs_at(const Bfloat16* first) { return Pairs{_mm512_loadu_si512(first)}; }
Floats evens(Pairs pairs) { return floats_of(Bits(hn::BitCast(kBitsTag, pairs)) << 16U); }
Floats odds(Pairs pairs) {
  return floats_of(Bits(hn::BitCast(kBitsTag, pairs)) & Bits(0xFFFF0000U));
}

/// Scales and rounds four values for each word, and adds 128 to those of a left operand.
class Rounder {
 public:
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest byte.
  explicit Rounder(const Quantized& to) : shift_(12582912.0F + (to.is_right ? 0.0F : 128.0F)) {}

  Floats operator()(Floats factor, const std::array<Floats, 4>& values) const {
    const auto whole = [&](unsigned j) {
      return bits_of(Floats(hn::MulAdd(values[j].v, factor.v, shift_.v))).v.raw;
    };
    const __m512i lowest_bytes = _mm512_set4_epi32(0x0C0C0C0C, 0x08080808, 0x04040404, 0);
    __m512i words = whole(0);
    for (unsigned j = 1; j < 4; ++j) {
      words = _mm512_mask_shuffle_epi8(words, 0x1111111111111111U << j, whole(j), lowest_bytes);
    }
    return floats_of(Bits(Bits::Vector{words}));
  }

 private:
  Floats shift_;
};

/// `square` has a vector for each word of a slab, and a lane for each line from `line` on.
void store_right(const Square& square, const Int8Layout& out, int64_t line, int64_t slab,
                 std::int32_t* excess) {
  auto* sums = reinterpret_cast<float*>(excess + line);
  float* to = out.panels.at(line, slab * kSlabWords);
  std::array<Floats, 2> partial{load(sums), Floats(0.0F)};
#pragma GCC unroll 16
  for (int64_t k = 0; k < kSlabWords; ++k) {
    store(square[k], to + k * Int8Layout::kPanelCols);
    prefetch_to_write(to + (kSlabWords + k) * Int8Layout::kPanelCols);
    partial[k % 2] =
        Words<std::int8_t>::dot_add(floats_of(Bits(0x80808080U)), square[k], partial[k % 2]);
  }
  store(floats_of(bits_of(partial[0]) + bits_of(partial[1])), sums);
}

/// Raises the column peaks, if there are any, to those of `kCount` rows, and stores the rows' own.
template <int64_t kCount>
void find_peaks(const Matrix& in, int64_t first, std::uint16_t* column_peaks, float* row_peaks) {
  std::array<Pairs, kCount> own;
  own.fill(hn::Zero(kPairTag));
  const auto raise = [&](int64_t i, const auto& pairs_of_row) {
    Pairs column = column_peaks != nullptr ? hn::LoadU(kPairTag, column_peaks + i) : own[0];
#pragma GCC unroll 4
    for (int64_t r = 0; r < kCount; ++r) {
      const Pairs size = hn::And(pairs_of_row(first + r), hn::Set(kPairTag, 0x7FFF));
      own[r] = hn::Max(own[r], size);
      column = hn::Max(column, size);
    }
    if (column_peaks != nullptr) hn::StoreU(column, kPairTag, column_peaks + i);
  };
  int64_t i = 0;
  for (; i + kPairLanes <= in.cols; i += kPairLanes) {
    raise(i, [&](int64_t r) {
      __builtin_prefetch(row_of<Bfloat16>(in, r + 2 * kCount) + i, 0, 2);
      return pairs_at(row_of<Bfloat16>(in, r) + i);
    });
  }
  if (i < in.cols) raise(i, [&](int64_t r) { return pairs_at(in, r, i); });
  for (int64_t r = 0; r < kCount; ++r) {
    const auto higher = hn::Max(bits_of(evens(own[r])).v, bits_of(odds(own[r])).v);
    row_peaks[r] = hn::GetLane(floats_of(Bits(hn::MaxOfLanes(kBitsTag, higher))).v);
  }
}

TROUPE_KERNEL void quantize_rows(const Matrix& shared_in, Range rows, std::uint16_t* peaks,
                                 const Quantized& to) {
  const Matrix in = shared_in;
  const Rounder round(to);
  for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
    const int64_t count = std::min(kLanes, rows.end - first);
    std::array<float, kLanes> factors{};
    int64_t done = 0;
    for (; done + 4 <= count; done += 4) find_peaks<4>(in, first + done, peaks, &factors[done]);
    for (; done < count; ++done) find_peaks<1>(in, first + done, peaks, &factors[done]);
    if (!to) continue;

    const Int8Layout out(to);
    const Floats scales = LineScale::of_int8(load(factors.data()));
    store(scales, out.scales + first, FirstLanes{count});
    store(quotient(Floats(1.0F), scales), factors.data());
    const auto words = [&](int64_t r, int64_t slab) {
      const int64_t i = slab * kSlab;
      const bool is_inside = r < count && i + kSlab <= in.cols;
      const auto* at = row_of<Bfloat16>(in, first + r) + i;
      const Pairs low = is_inside ? pairs_at(at) : pairs_at(in, first + r, i);
      const Pairs high =
          is_inside ? pairs_at(at + kPairLanes) : pairs_at(in, first + r, i + kPairLanes);
      return round(Floats(factors[r]), {evens(low), odds(low), evens(high), odds(high)});
    };
    const int64_t slabs = ceil_div(in.cols, kSlab);
    if (!to.is_right) {
      for (int64_t r = 0; r < count; ++r) {
        float* line = out.left_line(first + r);
        for (int64_t slab = 0; slab < slabs; ++slab) {
          prefetch_to_write(line + slab * kSlabWords + 512);
          store(words(r, slab), line + slab * kSlabWords);
        }
      }
      continue;
    }
    std::fill_n(out.excess + first, kLanes, 0);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      Square square;
#pragma GCC unroll 16
      for (int64_t r = 0; r < kLanes; ++r) square[r] = words(r, slab);
      transpose(square);
      store_right(square, out, first, slab, out.excess);
    }
  }
}

/// The even or the odd columns' words of one slab.
struct HalfSquares {
  Square even;
  Square odd;
};

/// `pairs_of_row(r)` gives 32 columns of the slab's row r.
template <class PairsOfRow>
HalfSquares column_words(const Rounder& round, Floats even_factors, Floats odd_factors,
                         const PairsOfRow& pairs_of_row) {
  HalfSquares words;
  for (int64_t k = 0; k < kSlabWords; ++k) {
    const std::array rows{pairs_of_row(2 * k), pairs_of_row(2 * k + 1), pairs_of_row(32 + 2 * k),
                          pairs_of_row(33 + 2 * k)};
    words.even[k] =
        round(even_factors, {evens(rows[0]), evens(rows[1]), evens(rows[2]), evens(rows[3])});
    words.odd[k] = round(odd_factors, {odds(rows[0]), odds(rows[1]), odds(rows[2]), odds(rows[3])});
  }
  return words;
}

TROUPE_KERNEL void quantize_columns(const Matrix& shared_in, const float* peaks, Range lines,
                                    Range slabs, const Quantized& to, std::int32_t* excess) {
  const Matrix in = shared_in;
  const Int8Layout out(to);
  const Rounder round(to);
  std::array<float, Int8Layout::kPanelCols> factors{};
  for_vectors(lines.begin, lines.end, [&](int64_t line, auto n) {
    const Floats scales = LineScale::of_int8(load(peaks + line, n));
    if (slabs.begin == 0) store(scales, out.scales + line);
    store(quotient(Floats(1.0F), scales), &factors[line - lines.begin]);
  });
  // Lane j of the first takes column j, from the even ones and the odd ones.
  const Bits lanes(hn::Iota(kBitsTag, 0));
  const Bits first_order = (lanes >> 1U) + ((lanes & Bits(1U)) << 4U);
  const auto merged = [](Floats even, Bits order, Floats odd) {
    return Floats(Floats::Vector{_mm512_permutex2var_ps(even.v.raw, order.v.raw, odd.v.raw)});
  };

  for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
    for (int64_t line = lines.begin; line < lines.end; line += kPairLanes) {
      const auto low = load(&factors[line - lines.begin]).v;
      const auto high = load(&factors[line - lines.begin + kLanes]).v;
      const Floats even_factors(hn::ConcatEven(kFloatTag, high, low));
      const Floats odd_factors(hn::ConcatOdd(kFloatTag, high, low));
      const auto* first = row_of<Bfloat16>(in, slab * kSlab) + line;
      HalfSquares words =
          (slab + 1) * kSlab <= in.rows && line + kPairLanes <= in.cols
              ? column_words(round, even_factors, odd_factors,
                             [&](int64_t r) {
                               __builtin_prefetch(first + (r + kSlab) * in.stride, 0, 2);
                               return pairs_at(first + r * in.stride);
                             })
              : column_words(round, even_factors, odd_factors,
                             [&](int64_t r) { return pairs_at(in, slab * kSlab + r, line); });
      for (std::uint32_t half = 0; half < 2; ++half) {
        Square square = half == 0 ? words.even : words.odd;
        if (to.is_right) {
          for (int64_t k = 0; k < kSlabWords; ++k)
            square[k] = merged(words.even[k], first_order + Bits(8 * half), words.odd[k]);
          store_right(square, out, line + half * kLanes, slab, excess);
          continue;
        }
        transpose(square);
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) {
          float* place = out.left_line(line + 2 * i + half) + slab * kSlabWords;
          prefetch_to_write(place + kSlabWords);
          store(square[i], place);
        }
      }
    }
  }
}
#endif

QuantizeKernels quantize_kernels() {
#if TROUPE_AVX512
  if (has_vnni()) return {quantize_rows, quantize_columns};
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
