#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "compute/backend.h"
#include "compute/parallel/solo_communicator.h"

namespace troupe::compute::cpu {

/// A back end of one thread for each thread of a team, opened when first needed.
class Strands {
 public:
  explicit Strands(int threads) : backends_(threads) {}

  /// Backend::in_strands. Throws the failure of the lowest strand that has one.
  void run(const std::function<void(Backend&, int)>& work);

 private:
  SoloCommunicator communicator_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace troupe::compute::cpu
