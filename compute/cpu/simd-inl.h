// Vectors of floats and of bits with ordinary operators, so that the shared formulas apply to them.
// Highway includes this file once for each instruction set.
#if defined(TROUPE_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_CPU_SIMD_INL_H
#undef TROUPE_CPU_SIMD_INL_H
#else
#define TROUPE_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "compute/formulas.h"
#include "compute/matrix.h"
#include "core/bfloat16.h"

/// A kernel's entry point. Formulas are compiled for no instruction set in particular, so the
/// vector operators in them can be inlined only once they are inside such a function.
#define TROUPE_KERNEL __attribute__((flatten))
/// Whether this is the pass for AVX-512.
#define TROUPE_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

inline constexpr hn::ScalableTag<float> kFloatTag;
inline constexpr hn::RebindToUnsigned<decltype(kFloatTag)> kBitsTag;
inline constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> kHalfTag;
inline constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloatTag));

struct Floats {
  using Vector = hn::Vec<hn::ScalableTag<float>>;

  Floats() = default;
  explicit Floats(float value) : v(hn::Set(kFloatTag, value)) {}
  explicit Floats(Vector vector) : v(vector) {}

  Vector v;
};

inline Floats operator+(Floats a, Floats b) { return Floats(hn::Add(a.v, b.v)); }
inline Floats operator-(Floats a, Floats b) { return Floats(hn::Sub(a.v, b.v)); }
inline Floats operator*(Floats a, Floats b) { return Floats(hn::Mul(a.v, b.v)); }
inline Floats operator-(Floats a) { return Floats(hn::Neg(a.v)); }
inline Floats& operator+=(Floats& a, Floats b) { return a = a + b; }
inline Floats quotient(Floats a, Floats b) { return Floats(hn::Div(a.v, b.v)); }
inline Floats sqrt_of(Floats a) { return Floats(hn::Sqrt(a.v)); }
inline Floats max_of(Floats a, Floats b) { return Floats(hn::Max(a.v, b.v)); }
inline float sum_of_lanes(Floats a) { return hn::GetLane(hn::SumOfLanes(kFloatTag, a.v)); }
inline float max_of_lanes(Floats a) { return hn::GetLane(hn::MaxOfLanes(kFloatTag, a.v)); }

/// a < b ? yes : no
inline Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return Floats(hn::IfThenElse(hn::Lt(a.v, b.v), yes.v, no.v));
}

struct Bits {
  using Vector = hn::Vec<hn::ScalableTag<std::uint32_t>>;

  Bits() = default;
  explicit Bits(std::uint32_t value) : v(hn::Set(kBitsTag, value)) {}
  explicit Bits(Vector vector) : v(vector) {}

  Vector v;
};

inline Bits operator+(Bits a, Bits b) { return Bits(hn::Add(a.v, b.v)); }
inline Bits operator-(Bits a, Bits b) { return Bits(hn::Sub(a.v, b.v)); }
inline Bits operator*(Bits a, Bits b) { return Bits(hn::Mul(a.v, b.v)); }
inline Bits operator^(Bits a, Bits b) { return Bits(hn::Xor(a.v, b.v)); }
inline Bits operator&(Bits a, Bits b) { return Bits(hn::And(a.v, b.v)); }
inline Bits operator|(Bits a, Bits b) { return Bits(hn::Or(a.v, b.v)); }
inline Bits operator>>(Bits a, unsigned count) {
  return Bits(hn::ShiftRightSame(a.v, static_cast<int>(count)));
}
inline Bits operator<<(Bits a, unsigned count) {
  return Bits(hn::ShiftLeftSame(a.v, static_cast<int>(count)));
}
inline Bits bits_of(Floats a) { return Bits(hn::BitCast(kBitsTag, a.v)); }
inline Floats floats_of(Bits a) { return Floats(hn::BitCast(kFloatTag, a.v)); }
/// Each lane's bits as a signed whole number.
inline Floats signed_values(Bits a) {
  return Floats(hn::ConvertTo(kFloatTag, hn::BitCast(hn::ScalableTag<std::int32_t>(), a.v)));
}

/// e^x within about |x| + 2 units in the last place. Keeps NaN; 0 and infinity at the extremes.
inline Floats exp_of(Floats x) {
  Floats power = x * Floats(1.44269504089F);
#if TROUPE_AVX512
  // The instruction that scales by a power of two copes with the extremes by itself.
  const Floats rest(
      Floats::Vector{_mm512_reduce_ps(power.v.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)});
#else
  power = if_less(power, Floats(-127.0F), Floats(-127.0F), power);
  power = if_less(Floats(128.0F), power, Floats(128.0F), power);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it biased in the low bits.
  const Floats shift(12582912.0F + 127.0F);
  const Floats shifted = power + shift;
  const Floats rest = power - (shifted - shift);
#endif
  // A minimax fit of 2^rest between -1/2 and 1/2.
  Floats fit(0.00132647271F);
  for (const float term : {0.00967151265F, 0.0555073374F, 0.240222421F, 0.693146978F, 1.0F}) {
    fit = fit * rest + Floats(term);
  }
#if TROUPE_AVX512
  return Floats(Floats::Vector{_mm512_scalef_ps(fit.v.raw, (power - rest).v.raw)});
#else
  return fit * floats_of(bits_of(shifted) << 23U);
#endif
}

/// What dropout multiplies by, given each lane's random bits.
inline Floats dropout_factor(const Dropout& dropout, Bits random) {
  const auto dropped = hn::RebindMask(kFloatTag, hn::Lt(random.v, Bits(dropout.threshold()).v));
  return Floats(hn::IfThenZeroElse(dropped, Floats(dropout.kept_scale()).v));
}

/// The same for the columns of a row from `first` on.
inline Floats dropout_factor(const Dropout& dropout, RandomKey row, int64_t first) {
  return dropout_factor(
      dropout, row.bits(Bits(hn::Iota(kBitsTag, 0)) + Bits(static_cast<std::uint32_t>(first))));
}

// ---- Element types

/// bf16 on a processor with AVX512-BF16, which Highway 1.0 has no target for.
struct NativeBfloat16 : Bfloat16 {};

/// Returns `make(T{})` for the element type T that stands for `dtype` on this processor.
template <class Make>
auto with_element_type(DType dtype, const Make& make) {
  if (dtype == DType::kFloat32) return make(float{});
#if TROUPE_AVX512
  if (__builtin_cpu_supports("avx512bf16")) return make(NativeBfloat16{});
#endif
  return make(Bfloat16{});
}

inline float to_float(float value) { return value; }
inline float to_float(Bfloat16 value) { return value.to_float(); }

template <class T>
T* row_of(const Matrix& matrix, int64_t row) {
  return matrix.as<T>() + row * matrix.stride;
}

// ---- Loads and stores, of a whole vector or of its first lanes

struct AllLanes {};
struct FirstLanes {
  int64_t count;
};

/// Calls `body(index, lanes)` for each vector of the elements from `begin` up to `end`.
template <class Body>
void for_vectors(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, AllLanes{});
  if (i < end) body(i, FirstLanes{end - i});
}

inline Floats load(const float* from, AllLanes /*lanes*/ = {}) {
  return Floats(hn::LoadU(kFloatTag, from));
}

inline Floats load(const Bfloat16* from, AllLanes /*lanes*/ = {}) {
  const auto halves = hn::LoadU(kHalfTag, reinterpret_cast<const std::uint16_t*>(from));
  return floats_of(Bits(hn::PromoteTo(kBitsTag, halves)) << 16U);
}

inline void store(Floats value, float* to, AllLanes /*lanes*/ = {}) {
  hn::StoreU(value.v, kFloatTag, to);
}

inline void store(Floats value, Bfloat16* to, AllLanes /*lanes*/ = {}) {
  const Bits wide = bits_of(value);
  const Floats rounded = floats_of(wide + Bits(0x7FFFU) + ((wide >> 16U) & Bits(1U)));
  const Floats quiet = floats_of(wide | Bits(0x400000U));
  const Bits upper = bits_of(Floats(hn::IfThenElse(hn::IsNaN(value.v), quiet.v, rounded.v))) >> 16U;
  const hn::RebindToSigned<hn::ScalableTag<float>> signed_tag;
  hn::StoreU(hn::DemoteTo(kHalfTag, hn::BitCast(signed_tag, upper.v)), kHalfTag,
             reinterpret_cast<std::uint16_t*>(to));
}

#if TROUPE_AVX512
inline void store(Floats value, NativeBfloat16* to, AllLanes /*lanes*/ = {}) {
  hn::Vec256<std::uint16_t> halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(value.v.raw));
  hn::StoreU(halves, kHalfTag, reinterpret_cast<std::uint16_t*>(to));
}
#endif

/// The other lanes are zero.
template <class T>
Floats load(const T* from, FirstLanes lanes) {
  std::array<T, kLanes> staged{};
  std::memcpy(staged.data(), from, lanes.count * sizeof(T));
  return load(staged.data());
}

template <class T>
void store(Floats value, T* to, FirstLanes lanes) {
  std::array<T, kLanes> staged{};
  store(value, staged.data());
  std::memcpy(to, staged.data(), lanes.count * sizeof(T));
}

/// `value` in the lanes that are in use, and `rest` in the others.
inline Floats in_lanes(Floats value, AllLanes /*lanes*/, float /*rest*/) { return value; }
inline Floats in_lanes(Floats value, FirstLanes lanes, float rest) {
  return Floats(hn::IfThenElse(hn::FirstN(kFloatTag, lanes.count), value.v, Floats(rest).v));
}

}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
