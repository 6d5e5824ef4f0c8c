#include "checkpoint/bundle/slice.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/parse_number.h"

namespace troupe::checkpoint {
namespace {

Range range_of(const Extent& extent, std::int64_t size) {
  if (extent.length == Extent::kWhole) return {0, size};
  return {extent.start, extent.start + extent.length};
}

/// Appends the low `count` bytes of `value`, sign-extended and most significant first.
void append_big_endian(std::string& key, std::int64_t value, int count) {
  for (int byte = count - 1; byte >= 0; --byte) {
    key.push_back(static_cast<char>(value >> std::min(8 * byte, 63)));
  }
}

/// An encoding that sorts as the numbers do: seven bits a byte, the length in the top bits.
void append_ordered(std::string& key, std::int64_t value) {
  const auto magnitude = static_cast<std::uint64_t>(value < 0 ? ~value : value);
  const int count = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  const std::size_t first = key.size();
  append_big_endian(key, value, count);
  for (int bit = 0; bit < count; ++bit) {
    char& byte = key[first + static_cast<std::size_t>(bit / 8)];
    byte = static_cast<char>(byte ^ 0x80 >> bit % 8);
  }
}

}  // namespace

Slice whole_slice(const Shape& shape) { return Slice(shape.size()); }

Slice row_slice(const Shape& shape, Range rows) {
  Slice slice = whole_slice(shape);
  slice.at(0) = {rows.begin, rows.size()};
  return slice;
}

bool fits(const Slice& slice, const Shape& shape) {
  return std::ranges::equal(slice, shape, [](const Extent& extent, std::int64_t size) {
    return extent == Extent{} ||
           (extent.start >= 0 && extent.length >= 0 && extent.length <= size - extent.start);
  });
}

Shape slice_shape(const Slice& slice, const Shape& shape) {
  Shape sizes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.push_back(range_of(slice[axis], shape[axis]).size());
  }
  return sizes;
}

std::string to_string(const Slice& slice) {
  std::string text;
  for (const Extent& extent : slice) {
    if (!text.empty()) text += ':';
    text += extent == Extent{} ? "-" : fmt::format("{},{}", extent.start, extent.length);
  }
  return text;
}

Slice parse_slice(std::string_view text) {
  Slice slice;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::string_view part = text.substr(begin, text.find(':', begin) - begin);
    begin += part.size() + 1;
    Extent& extent = slice.emplace_back();
    if (part == "-") continue;
    const std::size_t comma = part.find(',');
    if (comma == std::string_view::npos || !parse_count(part.substr(0, comma), extent.start) ||
        !parse_count(part.substr(comma + 1), extent.length)) {
      throw InputError(fmt::format(
          "'{}' is not a slice: give START,LENGTH or - for each axis, as in 0,30:-", text));
    }
  }
  return slice;
}

std::string slice_key(std::string_view name, const Slice& slice) {
  std::string key(1, '\0');
  for (const char letter : name) {
    key += letter;
    if (letter == '\0' || letter == '\xFF') key += static_cast<char>(~letter);
  }
  key += {'\0', '\1'};
  const int rank_bytes = (static_cast<int>(std::bit_width(slice.size())) + 7) / 8;
  key += static_cast<char>(rank_bytes);
  append_big_endian(key, std::ssize(slice), rank_bytes);
  for (const Extent& extent : slice) {
    append_ordered(key, extent.start);
    append_ordered(key, extent.length);
  }
  return key;
}

bool overlap(const Slice& first, const Slice& second, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Range one = range_of(first[axis], shape[axis]);
    const Range other = range_of(second[axis], shape[axis]);
    if (std::min(one.end, other.end) <= std::max(one.begin, other.begin)) return false;
  }
  return true;
}

std::vector<Run> shared_runs(const Slice& from, const Slice& to, const Shape& shape) {
  if (!overlap(from, to, shape)) return {};

  // From the innermost axis outwards, each axis repeats the runs of those inside it.
  std::vector<Run> runs{{0, 0, 1}};
  std::int64_t from_stride = 1;
  std::int64_t to_stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Range source = range_of(from[axis], shape[axis]);
    const Range target = range_of(to[axis], shape[axis]);
    const Range both{std::max(source.begin, target.begin), std::min(source.end, target.end)};
    const bool dense = runs.front().count == from_stride && from_stride == to_stride;
    std::vector<Run> repeated;
    for (std::int64_t at = both.begin; at < (dense ? both.begin + 1 : both.end); ++at) {
      for (const Run& run : runs) {
        repeated.push_back({run.from + (at - source.begin) * from_stride,
                            run.to + (at - target.begin) * to_stride,
                            dense ? run.count * both.size() : run.count});
      }
    }
    runs = std::move(repeated);
    from_stride *= source.size();
    to_stride *= target.size();
  }
  return runs;
}

bool tiles(std::vector<Run> runs, std::int64_t count) {
  std::ranges::sort(runs, {}, &Run::to);
  std::int64_t filled = 0;
  for (const Run& run : runs) {
    if (run.to != filled) return false;
    filled += run.count;
  }
  return filled == count;
}

}  // namespace troupe::checkpoint
