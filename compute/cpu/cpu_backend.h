#pragma once

#include <cstdint>
#include <memory>

#include "compute/backend.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// `kOneDnn` takes the path of a processor with AMX, on any that has bf16 or int8 instructions.
enum class CpuProducts : std::uint8_t { kFastest, kOneDnn };

/// Computes on `threads` OpenMP threads, of which the caller is one.
/// Talks to no other rank until its collectives are used.
std::unique_ptr<Backend> make_cpu_backend(Communicator& communicator, int threads,
                                          CpuProducts products = CpuProducts::kFastest);

}  // namespace troupe::compute
