#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "compute/backend.h"

namespace troupe::compute {

/// What the CUDA back end reports on a GPU with this much memory. Needs no GPU and no module.
inline DeviceInfo nominal_gpu_info(std::int64_t memory_bytes) {
  const auto tokens = std::bit_floor(static_cast<std::uint64_t>(memory_bytes) >> 21U);
  return {.kind = "cuda",
          .description = "a GPU",
          .prefers_bf16 = true,
          .supports_bf16 = true,
          .logit_bytes = std::min<std::int64_t>(memory_bytes / 32, 1U << 30U),
          // 32,768 with 80 GB. Larger micro-batches gain little.
          .ample_tokens = std::clamp<std::int64_t>(static_cast<std::int64_t>(tokens), 1024, 32768),
          .eight_bit = EightBit::kFp8};
}

}  // namespace troupe::compute
