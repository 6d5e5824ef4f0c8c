#include "compute/parameter_group.h"

#include <algorithm>

namespace troupe::compute {
namespace {

// 256 bytes of the narrowest working type.
constexpr std::int64_t kAlignment = 128;

std::int64_t padded_size(const ParameterSpec& spec) { return spec.padded_rows() * spec.row_size(); }

}  // namespace

const Parameter& ParameterGroup::add(ParameterSpec spec) {
  spec.name = name_ + "/" + spec.name;
  parameters_.push_back({.spec = std::move(spec), .group = index_, .index = parameters_.size()});
  return parameters_.back();
}

void ParameterGroup::lay_out(int ranks) {
  std::int64_t size = 0;
  const auto place = [&](bool matrices) {
    for (Parameter& parameter : parameters_) {
      if (parameter.spec.is_matrix() != matrices) continue;
      parameter.offset = size;
      size += round_up(padded_size(parameter.spec), kAlignment);
    }
  };
  place(true);
  place(false);

  cuts_.clear();
  for (int rank = 0; rank < ranks; ++rank) {
    cuts_.push_back(nearest_cut(round_up(even_part(size, ranks, rank).begin, kAlignment)));
  }
  cuts_.push_back(size);
}

std::int64_t ParameterGroup::nearest_cut(std::int64_t element) const {
  for (const Parameter& parameter : parameters_) {
    const std::int64_t inside = element - parameter.offset;
    if (inside < 0 || inside >= padded_size(parameter.spec)) continue;
    const std::int64_t row = parameter.spec.row_size();
    return parameter.offset + (inside + row / 2) / row * row;
  }
  return element;
}

Range ParameterGroup::owned_rows(const Parameter& parameter, int rank) const {
  const auto row_at = [&](std::int64_t cut) {
    return std::clamp<std::int64_t>((cut - parameter.offset) / parameter.spec.row_size(), 0,
                                    parameter.spec.rows());
  };
  return {row_at(cuts_[rank]), row_at(cuts_[rank + 1])};
}

}  // namespace troupe::compute
