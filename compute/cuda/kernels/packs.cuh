// Memory is read and written in packs: 16 bytes where the operands allow, else single elements.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "compute/cuda/kernels/hardware.cuh"
#include "compute/matrix.h"
#include "core/bfloat16.h"

namespace troupe::compute::cuda {

constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackWidth = kPackBytes / static_cast<int>(sizeof(T));

template <int N>
struct Floats {
  float at[N];
};

/// `N` elements as they lie in memory. Whole words, or nvcc would split the access.
template <class T, int N>
struct alignas(N * sizeof(T) < kPackBytes ? N * sizeof(T) : kPackBytes) Pack {
  using Word = std::conditional_t<N * sizeof(T) == 2, std::uint16_t, std::uint32_t>;
  Word words[N * sizeof(T) / sizeof(Word)];
};

template <class T, int N>
__device__ __forceinline__ Floats<N> unpack(const Pack<T, N>& pack) {
  Floats<N> values;
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      values.at[i] = __uint_as_float(pack.words[i]);
    } else {
      const std::uint32_t pair = pack.words[i / 2];
      values.at[i] = __uint_as_float(i % 2 == 0 ? pair << 16U : pair & 0xFFFF0000U);
    }
  }
  return values;
}

template <class T, int N>
__device__ __forceinline__ Pack<T, N> to_pack(const Floats<N>& values) {
  Pack<T, N> pack;
  if constexpr (std::is_same_v<T, float>) {
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) pack.words[i] = __float_as_uint(values.at[i]);
  } else if constexpr (N == 1) {
    pack.words[0] = static_cast<std::uint16_t>(round_pair(values.at[0], 0));
  } else {
    TROUPE_UNROLL
    for (int i = 0; i < N; i += 2) pack.words[i / 2] = round_pair(values.at[i], values.at[i + 1]);
  }
  return pack;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <int N, class T>
__device__ __forceinline__ Floats<N> load(const T* from) {
  return unpack(load_pack<N>(from));
}

/// Returns the values as they were stored.
template <class T, int N>
__device__ __forceinline__ Pack<T, N> store(T* to, const Floats<N>& values) {
  const Pack<T, N> pack = to_pack<T>(values);
  store_pack(to, pack);
  return pack;
}

template <class T>
__device__ __forceinline__ float load_one(const T* from) {
  return load<1>(from).at[0];
}

template <class T>
__device__ __forceinline__ void store_one(T* to, float value) {
  store(to, Floats<1>{{value}});
}

template <int N>
__device__ __forceinline__ void operator+=(Floats<N>& sums, const Floats<N>& values) {
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) sums.at[i] += values.at[i];
}

template <int N>
__device__ __forceinline__ void operator*=(Floats<N>& values, float factor) {
  TROUPE_UNROLL
  for (float& value : values.at) value *= factor;
}

template <int N>
__device__ __forceinline__ void operator*=(Floats<N>& values, const Floats<N>& factors) {
  TROUPE_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] *= factors.at[i];
}

template <class T>
__device__ __forceinline__ T* element(const Matrix& matrix, std::int64_t row, std::int64_t col) {
  return static_cast<T*>(matrix.data) + row * matrix.stride + col;
}

// ---- Choosing a kernel's form, on the host

template <class T, int N>
struct Access {};

inline bool on_pack_boundary(std::initializer_list<const void*> pointers) {
  std::uintptr_t bits = 0;
  for (const void* pointer : pointers) bits |= reinterpret_cast<std::uintptr_t>(pointer);
  return bits % kPackBytes == 0;
}

/// Whether every row of the matrices that are present is whole packs of the first one's dtype.
inline bool rows_are_packs(std::initializer_list<Matrix> matrices) {
  const auto width = static_cast<std::int64_t>(kPackBytes / size_of(matrices.begin()->dtype));
  bool packs = true;
  for (const Matrix& matrix : matrices) {
    if (!matrix) continue;
    packs &= on_pack_boundary({matrix.data}) && (matrix.cols | matrix.stride) % width == 0;
  }
  return packs;
}

/// Calls `use` with a value of the dtype's element type.
template <class Use>
void with_type(DType dtype, Use use) {
  if (dtype == DType::kFloat32) {
    use(float{});
  } else {
    use(Bfloat16{});
  }
}

/// Calls `use` with the widest Access that suits the matrices, in the first one's dtype.
template <class Use>
void with_access(std::initializer_list<Matrix> matrices, Use use) {
  const bool packs = rows_are_packs(matrices);
  with_type(matrices.begin()->dtype, [&]<class T>(T) {
    if (packs) {
      use(Access<T, kPackWidth<T>>{});
    } else {
      use(Access<T, 1>{});
    }
  });
}

/// Covers `count` elements of flat arrays: `use(access, first, count)` is called for the part that
/// is whole packs, if the arrays start on one, and for the rest.
template <class T, class Use>
void in_packs_then_singly(std::int64_t count, std::initializer_list<const void*> arrays, Use use) {
  const std::int64_t body = on_pack_boundary(arrays) ? count - count % kPackWidth<T> : 0;
  if (body > 0) use(Access<T, kPackWidth<T>>{}, std::int64_t{0}, body);
  if (body < count) use(Access<T, 1>{}, body, count - body);
}

}  // namespace troupe::compute::cuda
