#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// Sizes from the outermost axis inwards. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// Throws InputError if a size is negative or the product overflows.
std::int64_t element_count(const Shape& shape);

/// As in "[3, 4]".
std::string to_string(const Shape& shape);

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The indices from `begin` up to, but without, `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] constexpr std::int64_t size() const { return end - begin; }
  [[nodiscard]] constexpr bool empty() const { return end <= begin; }
  bool operator==(const Range&) const = default;
};

/// Part `index` of `count` items cut into `parts` runs whose sizes differ by at most one.
constexpr Range even_part(std::int64_t count, std::int64_t parts, std::int64_t index) {
  return {ceil_div(count * index, parts), ceil_div(count * (index + 1), parts)};
}

}  // namespace troupe
