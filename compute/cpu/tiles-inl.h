// Matrix products on tiles that stay in registers, and the packing of their operands into the words
// that product.h describes.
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

/// The tile of `multiply`.
inline constexpr int64_t kTileRows = kLanes >= 16 ? 8 : 4;
inline constexpr int64_t kTileVectors = 2;
inline constexpr int64_t kTileCols = kTileVectors * kLanes;

/// How values of type T become words.
template <class T>
struct Words {
  using Element = float;
  static constexpr int64_t kPerWord = 1;

  /// One word per lane, from that lane of `kPerWord` vectors.
  static Floats join(const std::array<Floats, 1>& values) { return values[0]; }
  static Floats dot_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
};

#if TROUPE_AVX512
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

inline bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }

/// The bytes of `a` are unsigned, and the sums are whole numbers that wrap around.
template <>
struct Words<std::int8_t> {
  static constexpr int64_t kPerWord = 4;

  static Floats dot_add(Floats a, Floats b, Floats sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.v.raw) : "v"(a.v.raw), "v"(b.v.raw));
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

/// Sums that stay in registers.
template <class Dot, int64_t kRows, int64_t kVectors>
class Tile {
 public:
  /// Starts at `from`, or else at zero.
  Tile(Rows from, bool continues) {
#pragma GCC unroll 24
    for (int64_t i = 0; i < kCount; ++i) sums_[i] = continues ? load(place(from, i)) : Floats(0.0F);
  }

  /// Adds the products of one word of each row, `left(row)`, with one word of each column.
  template <class Left>
  void add(const Left& left, const float* right) {
#pragma GCC unroll 24
    for (int64_t i = 0; i < kCount; ++i) {
      sums_[i] =
          Dot::dot_add(Floats(left(i / kVectors)), load(right + i % kVectors * kLanes), sums_[i]);
    }
  }

  [[nodiscard]] Floats at(int64_t row, int64_t vector) const {
    return sums_[row * kVectors + vector];
  }

  void save(Rows to) const {
#pragma GCC unroll 24
    for (int64_t i = 0; i < kCount; ++i) store(sums_[i], place(to, i));
  }

 private:
  static constexpr int64_t kCount = kRows * kVectors;

  static float* place(Rows rows, int64_t i) {
    return rows.row(i / kVectors) + i % kVectors * kLanes;
  }

  std::array<Floats, kCount> sums_;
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
      const Rows sums{out.row(r) + c, out.stride};
      Tile<Words<T>, kTileRows, kTileVectors> tile(sums, kAccumulate);
      const float* a = left.words + r * left.row_step;
      const float* b = right.data + c;
      for (int64_t k = 0; k < size.depth; ++k, a += left.word_step, b += right.stride) {
        tile.add([&](int64_t row) { return a[row * left.row_step]; }, b);
      }
      tile.save(sums);
    }
  }
}

/// Takes the line away from other cores' caches, which the builtin does only under a compiler flag.
inline void prefetch_to_write(const void* address) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Starts loading a few rows. They lie too far apart for the processor to foresee them.
inline void prefetch(const Matrix& matrix) {
  const auto size = static_cast<int64_t>(size_of(matrix.dtype));
  for (int64_t r = 0; r < matrix.rows; ++r) {
    const std::byte* row = matrix.as<std::byte>() + r * matrix.stride * size;
    for (int64_t i = 0; i < matrix.cols * size; i += 64) __builtin_prefetch(row + i, 0, 2);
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

template <class T>
Floats words_at(const T* first) {
  return load(
      reinterpret_cast<const std::conditional_t<Words<T>::kPerWord == 1, T, float>*>(first));
}

/// The words of row `r` from word `k` on.
template <class T>
Floats words_along(const Matrix& from, int64_t r, int64_t k) {
  constexpr int64_t kCount = kLanes * Words<T>::kPerWord;
  const int64_t i = k * Words<T>::kPerWord;
  return r < from.rows && i + kCount <= from.cols
             ? words_at(row_of<T>(from, r) + i)
             : words_at(copy_edge<T, kCount>(from, r, i).data());
}

/// The words that start at `first`, of the next columns.
template <class T>
Floats words_down(const T* first, int64_t stride) {
  if constexpr (Words<T>::kPerWord == 1) return load(first);
  return floats_of(bits_of(load(first + stride)) | bits_of(load(first)) >> 16U);
}

template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_edge_down(const Matrix& from, int64_t r, int64_t i,
                                               float* to) {
  std::array<std::array<T, kLanes>, Words<T>::kPerWord> copy;
  for (int64_t j = 0; j < Words<T>::kPerWord; ++j) copy[j] = copy_edge<T, kLanes>(from, r + j, i);
  store(words_down(copy[0].data(), kLanes), to);
}

// The three ways to pack a matrix. Each pads it with zeros to fill `to`.

/// Words run along the rows of `from`.
template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_along(Matrix from, int64_t rows, Rows to) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t k = 0; k < to.stride; k += kLanes) {
      __builtin_prefetch(row_of<T>(from, r + 16) + k * Words<T>::kPerWord);
      store(words_along<T>(from, r, k), to.row(r) + k);
    }
  }
}

/// Words run down the columns of `from`. Fills the first `cols` columns of `to`, and prefetches
/// what lies `ahead` rows further down.
template <class T>
HWY_NOINLINE TROUPE_KERNEL void pack_down(Matrix from, int64_t words, int64_t cols, Rows to,
                                          int64_t ahead) {
  constexpr int64_t kPerWord = Words<T>::kPerWord;
  const int64_t whole_words = std::clamp<int64_t>(from.rows / kPerWord, 0, words);
  const int64_t whole_cols = std::min(from.cols, cols) / kLanes * kLanes;
  for (int64_t k = 0; k < words; ++k) {
    const T* row = row_of<T>(from, k * kPerWord);
    const int64_t inside = k < whole_words ? whole_cols : 0;
    int64_t i = 0;
#if TROUPE_AVX512
    for (; kPerWord == 2 && i + 2 * kLanes <= inside; i += 2 * kLanes) {
      __builtin_prefetch(row + ahead * from.stride + i, 0, 2);
      __builtin_prefetch(row + (ahead + 1) * from.stride + i, 0, 2);
      const __m512i even = _mm512_loadu_si512(row + i);
      const __m512i odd = _mm512_loadu_si512(row + from.stride + i);
      for (std::uint32_t half = 0; half < 2; ++half) {
        // Word j takes the 16-bit element j of this half of each.
        const Bits order = Bits(hn::Iota(kBitsTag, 16 * half)) * Bits(0x10001U) + Bits(0x200000U);
        _mm512_storeu_si512(to.row(k) + i + half * kLanes,
                            _mm512_permutex2var_epi16(even, order.v.raw, odd));
      }
    }
#endif
    for (; i < inside; i += kLanes) {
      __builtin_prefetch(row + ahead * from.stride + i, 0, 2);
      store(words_down(row + i, from.stride), to.row(k) + i);
    }
    for (; i < cols; i += kLanes) pack_edge_down<T>(from, k * kPerWord, i, to.row(k) + i);
  }
}

template <class T>
void pack_down(const Matrix& from, int64_t rows, Rows to) {
  pack_down<T>(from, ceil_div(rows, Words<T>::kPerWord), to.stride, to, 32);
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
      const T* first = row_of<T>(from, r) + k * Words<T>::kPerWord;
      if (r + kLanes <= from.rows && (k + kLanes) * Words<T>::kPerWord <= from.cols) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = words_at(first + i * from.stride);
          __builtin_prefetch(first + (kLanes + i) * from.stride, 0, 2);
        }
      } else {
        for (int64_t i = 0; i < kLanes; ++i) square[i] = words_along<T>(from, r + i, k);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) store(square[i], to.row(k + i) + r);
    }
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
