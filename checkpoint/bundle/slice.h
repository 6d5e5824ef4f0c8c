// Boxes cut out of tensors.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace troupe::checkpoint {

/// One axis of a slice. The whole axis is stored differently from a length that happens to span it.
struct Extent {
  static constexpr std::int64_t kWhole = -1;

  std::int64_t start = 0;
  std::int64_t length = kWhole;

  bool operator==(const Extent&) const = default;
};

/// An extent for each axis. A checkpoint of thousands of ranks has about a million of these.
using Slice = boost::container::small_vector<Extent, 2>;

Slice whole_slice(const Shape& shape);

/// Some of the first axis, and all of the others.
Slice row_slice(const Shape& shape, Range rows);

/// Whether the slice has the shape's axes and lies inside it.
bool fits(const Slice& slice, const Shape& shape);

/// The sizes of a slice that fits.
Shape slice_shape(const Slice& slice, const Shape& shape);

/// TensorFlow's text form: "0,30:-" is the first 30 rows of a matrix.
std::string to_string(const Slice& slice);

/// Throws InputError unless `text` is in that form.
Slice parse_slice(std::string_view text);

/// The key under which a bundle stores one slice of the tensor `name`.
std::string slice_key(std::string_view name, const Slice& slice);

/// Whether two slices of `shape` share an element.
bool overlap(const Slice& first, const Slice& second, const Shape& shape);

/// Elements that are consecutive in two dense boxes.
struct Run {
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t count = 0;
};

/// The elements that two slices of `shape` share, in order and in runs as long as can be.
std::vector<Run> shared_runs(const Slice& from, const Slice& to, const Shape& shape);

/// Whether the runs fill `count` elements of their target, each exactly once.
bool tiles(std::vector<Run> runs, std::int64_t count);

}  // namespace troupe::checkpoint
