#include "core/dtype.h"

#include <array>

namespace troupe {
namespace {

struct Description {
  std::string_view name;
  std::size_t size;
};

// In the order of the enumerators, which start at 1.
constexpr auto kDescriptions = std::to_array<Description>({
    {"float32", 4}, {"float64", 8}, {"int32", 4},       {"uint8", 1},       {"int16", 2},
    {"int8", 1},    {"string", 0},  {"complex64", 8},   {"int64", 8},       {"bool", 1},
    {"qint8", 1},   {"quint8", 1},  {"qint32", 4},      {"bfloat16", 2},    {"qint16", 2},
    {"quint16", 2}, {"uint16", 2},  {"complex128", 16}, {"float16", 2},     {"resource", 0},
    {"variant", 0}, {"uint32", 4},  {"uint64", 8},      {"float8_e5m2", 1}, {"float8_e4m3fn", 1},
});

const Description& describe(DType dtype) {
  return kDescriptions.at(static_cast<std::size_t>(dtype) - 1);
}

}  // namespace

std::size_t size_of(DType dtype) { return describe(dtype).size; }

std::string_view name_of(DType dtype) { return describe(dtype).name; }

std::optional<DType> dtype_from_number(std::int64_t number) {
  if (number < 1 || number > std::ssize(kDescriptions)) return std::nullopt;
  return static_cast<DType>(number);
}

}  // namespace troupe
