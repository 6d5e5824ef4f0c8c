#include "compute/cpu/strands.h"

#include <omp.h>

#include <exception>

#include "compute/cpu/cpu_backend.h"

namespace troupe::compute::cpu {

void Strands::run(const std::function<void(Backend&, int)>& work) {
  const auto count = static_cast<int>(backends_.size());
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(static)
  for (int strand = 0; strand < count; ++strand) {
    // It holds only within this region, and oneDNN plans its products by it.
    omp_set_num_threads(1);
    try {
      if (!backends_[strand]) backends_[strand] = make_cpu_backend(communicator_, 1);
      work(*backends_[strand], strand);
    } catch (...) {
      failures[strand] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace troupe::compute::cpu
