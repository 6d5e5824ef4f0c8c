// How two bundles differ.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/bundle/reader.h"

namespace troupe::checkpoint {

struct TensorChange {
  /// In the first bundle.
  std::string name;
  /// If the type or shape differs: "float32 [2] to float32 [3]". The rest is then unset.
  std::string form;
  std::int64_t elements = 0;
  /// Those whose bits differ.
  std::int64_t changed_elements = 0;
  /// For numbers: the largest difference, and the norm of the difference over the first's norm.
  /// Not finite if a number that differs is not.
  double largest = 0;
  double relative = 0;
};

struct Comparison {
  /// Paths in the object graphs if both bundles have one, else tensors' names.
  std::vector<std::string> matched;
  std::vector<std::string> only_in_first;
  std::vector<std::string> only_in_second;
  std::vector<std::string> warnings;

  /// Tensors are paired through the graphs, and failing that by name.
  std::vector<TensorChange> changed;
  std::int64_t unchanged = 0;
  std::vector<std::string> tensors_only_in_first;
  std::vector<std::string> tensors_only_in_second;
};

/// Reads both, one pair of tensors at a time.
Comparison compare(const BundleReader& first, const BundleReader& second);

}  // namespace troupe::checkpoint
