// Products of Quantized operands. cuBLASLt applies the lines' scales itself where it can: Hopper
// takes them as they are, and later GPUs only as a power of two for each block of a line.
#pragma once

#include "compute/cuda/matmul.h"

namespace troupe::compute::cuda {

bool has_fp8(const Gpu& gpu);

/// As Backend's, for any sizes.
void quantized_matmul(Multiplier& multiplier, const QuantizedMatmulArgs& args);
/// As GpuBackend's.
bool try_quantized_matmul(Multiplier& multiplier, const QuantizedMatmulArgs& args,
                          const MatmulVariant& variant);

}  // namespace troupe::compute::cuda
