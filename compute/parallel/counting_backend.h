#pragma once

#include <memory>

#include "compute/backend.h"

namespace troupe::compute {

/// Stands in for a device, and needs neither it, its memory nor the other ranks. Kernels and
/// collectives do nothing, downloads give zeros, and no pointer from `allocate` may be followed.
class CountingBackend : public Backend {
 public:
  /// From `allocate`, and not yet given back.
  [[nodiscard]] virtual std::int64_t allocated_bytes() const = 0;
  /// An estimate of what the real kernels would have taken besides, for the calls so far.
  [[nodiscard]] virtual std::int64_t scratch_bytes() const = 0;
};

std::unique_ptr<CountingBackend> make_counting_backend(const DeviceInfo& device, int rank,
                                                       int ranks);

}  // namespace troupe::compute
