#include "core/host_tensor.h"

#include <fmt/compile.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "core/error.h"

namespace troupe {
namespace {

template <class Number>
Number load(const TensorView& view, std::int64_t index) {
  Number value{};
  std::memcpy(&value, &view.bytes[static_cast<std::size_t>(index) * sizeof value], sizeof value);
  return value;
}

/// A format of a sign, an exponent and a fraction, narrower than a float.
struct SmallFloat {
  unsigned exponent_bits;
  unsigned fraction_bits;
  /// If not, the top exponent holds ordinary numbers, but for one NaN.
  bool has_infinity;

  [[nodiscard]] float decode(unsigned bits) const {
    const unsigned top_exponent = (1U << exponent_bits) - 1;
    const unsigned one = 1U << fraction_bits;
    const unsigned exponent = bits >> fraction_bits & top_exponent;
    const unsigned fraction = bits & (one - 1);
    const float sign = (bits >> (exponent_bits + fraction_bits)) != 0 ? -1.0F : 1.0F;
    if (exponent == top_exponent && (has_infinity || fraction == one - 1)) {
      return fraction == 0 ? sign * std::numeric_limits<float>::infinity() : std::nanf("");
    }
    const int scale = static_cast<int>(std::max(exponent, 1U)) -
                      static_cast<int>(top_exponent / 2 + fraction_bits);
    return sign * std::ldexp(static_cast<float>(exponent == 0 ? fraction : one + fraction), scale);
  }

  [[nodiscard]] unsigned encode(double value) const {
    const unsigned sign_bit = 1U << (exponent_bits + fraction_bits);
    const unsigned nan = sign_bit - 1;
    if (std::isnan(value)) return nan;
    const unsigned overflow = has_infinity ? sign_bit - (1U << fraction_bits) : nan;
    const int least_exponent = 2 - (1 << (exponent_bits - 1));
    const int exponent = std::clamp(std::ilogb(value), least_exponent, 2 - least_exponent);
    // The leading one of a normal number carries into the exponent's field.
    const double bits =
        std::nearbyint(std::ldexp(std::abs(value), static_cast<int>(fraction_bits) - exponent)) +
        std::ldexp(exponent - least_exponent, static_cast<int>(fraction_bits));
    return (std::signbit(value) ? sign_bit : 0) |
           static_cast<unsigned>(std::min<double>(bits, overflow));
  }
};

std::optional<SmallFloat> small_float(DType dtype) {
  if (dtype == DType::kBfloat16) return SmallFloat{8, 7, true};
  if (dtype == DType::kFloat16) return SmallFloat{5, 10, true};
  if (dtype == DType::kFloat8E5m2) return SmallFloat{5, 2, true};
  if (dtype == DType::kFloat8E4m3fn) return SmallFloat{4, 3, false};
  return std::nullopt;
}

/// Calls `use` with the number as the C++ type that holds it exactly.
template <class Use>
auto with_number(const TensorView& view, std::int64_t index, const Use& use) {
  switch (view.dtype) {
    case DType::kFloat32:
    case DType::kComplex64:
      return use(load<float>(view, index));
    case DType::kFloat64:
    case DType::kComplex128:
      return use(load<double>(view, index));
    case DType::kBfloat16:
    case DType::kFloat16:
      return use(small_float(view.dtype)->decode(load<std::uint16_t>(view, index)));
    case DType::kFloat8E5m2:
    case DType::kFloat8E4m3fn:
      return use(small_float(view.dtype)->decode(load<std::uint8_t>(view, index)));
    case DType::kBool:
      return use(load<std::uint8_t>(view, index) != 0);
    case DType::kInt8:
    case DType::kQint8:
      return use(load<std::int8_t>(view, index));
    case DType::kUint8:
    case DType::kQuint8:
      return use(load<std::uint8_t>(view, index));
    case DType::kInt16:
    case DType::kQint16:
      return use(load<std::int16_t>(view, index));
    case DType::kUint16:
    case DType::kQuint16:
      return use(load<std::uint16_t>(view, index));
    case DType::kInt32:
    case DType::kQint32:
      return use(load<std::int32_t>(view, index));
    case DType::kUint32:
      return use(load<std::uint32_t>(view, index));
    case DType::kInt64:
      return use(load<std::int64_t>(view, index));
    case DType::kUint64:
      return use(load<std::uint64_t>(view, index));
    case DType::kString:
    case DType::kResource:
    case DType::kVariant:
      break;
  }
  throw InputError(fmt::format("a {} tensor holds no numbers", name_of(view.dtype)));
}

}  // namespace

bool is_complex(DType dtype) { return dtype == DType::kComplex64 || dtype == DType::kComplex128; }

bool is_floating(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || is_complex(dtype) ||
         small_float(dtype);
}

HostTensor HostTensor::rounded(DType type, const Shape& sizes, const std::vector<double>& numbers) {
  if (type == DType::kFloat64 || type == DType::kComplex128) return of(type, sizes, numbers);
  if (type == DType::kFloat32 || type == DType::kComplex64) {
    return of(type, sizes, std::vector<float>(numbers.begin(), numbers.end()));
  }
  const SmallFloat format = small_float(type).value();
  HostTensor tensor{type, sizes};
  for (const double number : numbers) {
    const unsigned bits = format.encode(number);
    tensor.bytes.push_back(static_cast<std::byte>(bits));
    if (size_of(type) == 2) tensor.bytes.push_back(static_cast<std::byte>(bits >> 8U));
  }
  return tensor;
}

std::int64_t TensorView::number_count() const {
  if (bytes.empty()) return 0;
  return static_cast<std::int64_t>(bytes.size() / size_of(dtype)) * (is_complex(dtype) ? 2 : 1);
}

double TensorView::number(std::int64_t index) const {
  return with_number(*this, index, [](auto value) { return static_cast<double>(value); });
}

std::string TensorView::number_text(std::int64_t index) const {
  if (std::isnan(number(index))) return "nan";  // Never "-nan".
  return with_number(*this, index,
                     [](auto value) { return fmt::format(FMT_COMPILE("{}"), value); });
}

}  // namespace troupe
