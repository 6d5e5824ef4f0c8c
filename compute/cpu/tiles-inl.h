// Matrix products on tiles that fit the first-level cache, for attention. Its products are too
// small and too varied in shape to pay for a oneDNN primitive each.
//
// Operands are made of 32-bit words. A word is one float or, where the processor multiplies bf16
// natively, two bf16 values that are neighbours along the summed axis.
#if defined(TROUPE_CPU_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_CPU_TILES_INL_H
#undef TROUPE_CPU_TILES_INL_H
#else
#define TROUPE_CPU_TILES_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "compute/cpu/simd-inl.h"
#include "core/shape.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {

/// The block of a product that stays in registers.
inline constexpr int64_t kTileRows = kLanes >= 16 ? 8 : 4;
inline constexpr int64_t kTileVectors = 2;
inline constexpr int64_t kTileCols = kTileVectors * kLanes;
inline constexpr int64_t kTileSums = kTileRows * kTileVectors;

/// How values of type T become words.
template <class T>
struct Words {
  using Element = float;
  static constexpr int64_t kPerWord = 1;

  /// One word per lane, from that lane of `kPerWord` vectors.
  static Floats join(const std::array<Floats, 1>& values) { return values[0]; }
  static Floats dot_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
template <>
struct Words<NativeBfloat16> {
  using Element = NativeBfloat16;
  static constexpr int64_t kPerWord = 2;

  static Floats join(const std::array<Floats, 2>& values) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(values[0].v.raw), "v"(values[1].v.raw));
    // Word i takes the 16-bit elements i and 16 + i.
    const Bits order = Bits(hn::Iota(kBitsTag, 0)) * Bits(0x10001U) + Bits(0x100000U);
    return floats_of(Bits(Bits::Vector{_mm512_permutexvar_epi16(order.v.raw, halves)}));
  }

  static Floats dot_add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.v.raw) : "v"(a.v.raw), "v"(b.v.raw));
    return sum;
  }
};
#endif

/// The left operand: word `k` of row `r` is at `r * row_step + k * word_step`.
struct LeftWords {
  const float* words;
  int64_t row_step;
  int64_t word_step;
};

/// Rows of floats or of words.
struct Rows {
  float* data;
  int64_t stride;

  [[nodiscard]] float* row(int64_t r) const { return data + r * stride; }
  [[nodiscard]] Rows from(int64_t r) const { return {row(r), stride}; }
  /// As a left operand whose summed axis runs along each row, or down the columns.
  [[nodiscard]] LeftWords along() const { return {data, stride, 1}; }
  [[nodiscard]] LeftWords down() const { return {data, 1, stride}; }
};

struct ProductSize {
  /// Multiples of kTileRows and kTileCols.
  int64_t rows;
  int64_t cols;
  /// In words.
  int64_t depth;
};

/// out (+)= left * right, where row k of `right` holds word k of every column.
template <class T, bool kAccumulate>
HWY_NOINLINE TROUPE_KERNEL void multiply(LeftWords left, Rows right, Rows out, ProductSize size) {
  for (int64_t c = 0; c < size.cols; c += kTileCols) {
    for (int64_t r = 0; r < size.rows; r += kTileRows) {
      std::array<Floats, kTileSums> sums;
      const auto place = [&](int64_t i) {
        return out.row(r + i / kTileVectors) + c + i % kTileVectors * kLanes;
      };
#pragma GCC unroll 16
      for (int64_t i = 0; i < kTileSums; ++i) sums[i] = kAccumulate ? load(place(i)) : Floats(0.0F);
      const float* a = left.words + r * left.row_step;
      const float* b = right.data + c;
      for (int64_t k = 0; k < size.depth; ++k, a += left.word_step, b += right.stride) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < kTileSums; ++i) {
          sums[i] = Words<T>::dot_add(Floats(a[i / kTileVectors * left.row_step]),
                                      load(b + i % kTileVectors * kLanes), sums[i]);
        }
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kTileSums; ++i) store(sums[i], place(i));
    }
  }
}

/// `kCount` elements of row `r` from column `i` on, with zeros beyond the matrix.
template <class T, int64_t kCount>
HWY_NOINLINE std::array<T, kCount> copy_edge(const Matrix& from, int64_t r, int64_t i) {
  std::array<T, kCount> copy{};
  if (r < from.rows && i < from.cols) {
    std::copy_n(row_of<T>(from, r) + i, std::min(from.cols - i, kCount), copy.begin());
  }
  return copy;
}

/// The words of row `r` from word `k` on.
template <class T>
Floats words_along(const Matrix& from, int64_t r, int64_t k) {
  constexpr int64_t kCount = kLanes * Words<T>::kPerWord;
  using Stored = std::conditional_t<Words<T>::kPerWord == 1, T, float>;
  const auto words = [](const T* at) { return load(reinterpret_cast<const Stored*>(at)); };
  const int64_t i = k * Words<T>::kPerWord;
  return r < from.rows && i + kCount <= from.cols ? words(row_of<T>(from, r) + i)
                                                  : words(copy_edge<T, kCount>(from, r, i).data());
}

/// The words that start in row `r`, of the columns from `i` on.
template <class T>
Floats words_down(const Matrix& from, int64_t r, int64_t i) {
  constexpr int64_t kPerWord = Words<T>::kPerWord;
  const bool inside = r + kPerWord <= from.rows && i + kLanes <= from.cols;
  std::array<Floats, kPerWord> values;
  for (int64_t j = 0; j < kPerWord; ++j) {
    values[j] = inside ? load(row_of<T>(from, r + j) + i)
                       : load(copy_edge<T, kLanes>(from, r + j, i).data());
  }
  return Words<T>::join(values);
}

// The three ways to pack a matrix. Each pads it with zeros to fill `to`.

/// Words run along the rows of `from`.
template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_along(Matrix from, int64_t rows, Rows to) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t k = 0; k < to.stride; k += kLanes)
      store(words_along<T>(from, r, k), to.row(r) + k);
  }
}

/// Words run down the columns of `from`.
template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_down(Matrix from, int64_t rows, Rows to) {
  for (int64_t k = 0; k * Words<T>::kPerWord < rows; ++k) {
    for (int64_t i = 0; i < to.stride; i += kLanes) {
      store(words_down<T>(from, k * Words<T>::kPerWord, i), to.row(k) + i);
    }
  }
}

using Square = std::array<Floats, kLanes>;

inline void transpose(Square& square) {
#if HWY_TARGET != HWY_SCALAR
  // Each round rotates an element's index, row and lane together, by one bit.
#pragma GCC unroll 4
  for (int64_t span = 1; span < kLanes; span *= 2) {
    const Square old = square;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      square[i] = Floats(hn::ConcatEven(kFloatTag, old[2 * i + 1].v, old[2 * i].v));
      square[i + kLanes / 2] = Floats(hn::ConcatOdd(kFloatTag, old[2 * i + 1].v, old[2 * i].v));
    }
  }
#else
  static_cast<void>(square);
#endif
}

/// Words run along the rows of `from`, and its rows become the columns of `to`.
template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_transposed(Matrix from, Rows to) {
  for (int64_t r = 0; r < to.stride; r += kLanes) {
    for (int64_t k = 0; k * Words<T>::kPerWord < from.cols; k += kLanes) {
      Square square;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) square[i] = words_along<T>(from, r + i, k);
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) store(square[i], to.row(k + i) + r);
    }
  }
}

/// Starts loading a few rows. They lie too far apart for the processor to foresee them.
template <class T>
void prefetch(const Matrix& matrix) {
  constexpr auto kLine = static_cast<int64_t>(64 / sizeof(T));
  for (int64_t r = 0; r < matrix.rows; ++r) {
    for (int64_t i = 0; i < matrix.cols; i += kLine)
      __builtin_prefetch(row_of<T>(matrix, r) + i, 0, 2);
  }
}

/// Stores the top left of `from` in `to`, with row r multiplied by `factor(r)`.
template <class T, class Factor>
void unpack(Rows from, const Matrix& to, const Factor& factor) {
  for (int64_t r = 0; r < to.rows; ++r) {
    const Floats scale(factor(r));
    const float* in = from.row(r);
    T* out = row_of<T>(to, r);
    for_vectors(0, to.cols, [&](int64_t i, auto n) { store(load(in + i) * scale, out + i, n); });
  }
}

}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
