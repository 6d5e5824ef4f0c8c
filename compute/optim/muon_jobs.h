// Which rank orthogonalizes which matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "compute/parameter_group.h"

namespace troupe::compute {

/// One logical matrix of a hidden weight.
struct MuonJob {
  struct Owner {
    int rank = 0;
    /// Of the parameter; never empty.
    Range rows;
  };

  const Parameter* parameter = nullptr;
  Range rows;
  std::vector<Owner> owners;
  double cost = 0;
  int worker = 0;

  [[nodiscard]] std::int64_t cols() const { return parameter->spec.row_size(); }
  /// Whether the worker owns every row, so that nothing travels.
  [[nodiscard]] bool is_local() const { return owners.size() == 1 && owners[0].rank == worker; }
};

/// The same on all ranks, dearest first. A matrix goes to the rank that owns most of it unless that
/// would take the rank past an even share of the work, and otherwise to the least busy one.
std::vector<MuonJob> plan_muon_jobs(const ParameterLayout& layout, int ranks, DType precision,
                                    int iterations);

}  // namespace troupe::compute
