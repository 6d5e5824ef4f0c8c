#pragma once

#include <memory>

#include "compute/backend.h"

namespace troupe::compute {

/// Stands in for one of `ranks` devices like `device`, and needs neither it, its memory nor the
/// other ranks. Kernels and collectives do nothing, downloads give zeros, and no pointer from
/// `allocate` may be followed. `memory_use()->held` counts the bytes that are allocated.
std::unique_ptr<Backend> make_counting_backend(const DeviceInfo& device, int rank, int ranks);

}  // namespace troupe::compute
