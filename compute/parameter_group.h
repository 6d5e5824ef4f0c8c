// Parameters that are gathered, used and reduced together, and who owns which of their rows.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "compute/matrix.h"
#include "compute/parameter.h"

namespace troupe::compute {

struct Parameter {
  ParameterSpec spec;
  /// The numbers of its group, and of itself within that group.
  std::size_t group = 0;
  std::size_t index = 0;
  /// Its first element in the group's flat buffers.
  std::int64_t offset = 0;
};

/// One flat run of elements: the matrices, then the vectors, each starting on 256 bytes.
/// What lies between them is zero in every buffer, and stays zero under the update.
class ParameterGroup {
 public:
  ParameterGroup(std::string name, std::size_t index) : name_(std::move(name)), index_(index) {}

  /// Puts the group's name before `spec.name`. The result lives as long as the group.
  const Parameter& add(ParameterSpec spec);

  /// Places the parameters and shares out their rows. Nothing may be added afterwards.
  void lay_out(int ranks);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] const std::deque<Parameter>& parameters() const { return parameters_; }

  [[nodiscard]] std::int64_t size() const { return cuts_.back(); }

  /// The ownership table: rank r owns the elements from `cuts()[r]` up to `cuts()[r + 1]`.
  /// No cut lies inside a row.
  [[nodiscard]] const std::vector<std::int64_t>& cuts() const { return cuts_; }
  [[nodiscard]] Range share(int rank) const { return {cuts_[rank], cuts_[rank + 1]}; }
  /// The rows of `parameter` in the share of `rank`, without padding.
  [[nodiscard]] Range owned_rows(const Parameter& parameter, int rank) const;

 private:
  [[nodiscard]] std::int64_t nearest_cut(std::int64_t element) const;

  std::string name_;
  std::size_t index_;
  std::deque<Parameter> parameters_;
  std::vector<std::int64_t> cuts_;
};

/// A row of fp32 numbers that a model needs on the device and does not learn.
struct Constant {
  std::vector<float> values;
  /// Set before the first pass.
  Matrix on_device;
};

/// What a model declares its parameters in.
class ParameterLayout {
 public:
  /// The result lives as long as the layout.
  ParameterGroup& add_group(std::string name) {
    return groups_.emplace_back(std::move(name), groups_.size());
  }

  /// The result lives as long as the layout.
  const Constant& add_constant(std::vector<float> values) {
    return constants_.emplace_back(Constant{std::move(values)});
  }

  void lay_out(int ranks) {
    for (ParameterGroup& group : groups_) group.lay_out(ranks);
  }

  [[nodiscard]] const std::deque<ParameterGroup>& groups() const { return groups_; }
  std::deque<Constant>& constants() { return constants_; }

 private:
  std::deque<ParameterGroup> groups_;
  std::deque<Constant> constants_;
};

}  // namespace troupe::compute
