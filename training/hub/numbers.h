// Weights between fp32 and the types that files hold them in: fp32, bf16 and fp16.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/dtype.h"

namespace troupe::training::hub {

bool is_weight_type(DType dtype);

/// Exact. `from` has as many elements as `to`, and is aligned for them.
void widen(DType dtype, std::span<const std::byte> from, std::span<float> to);

/// Rounds to nearest, ties to even. Returns false if any result is not finite.
[[nodiscard]] bool narrow(std::span<const float> from, DType dtype, std::span<std::byte> to);

/// to[c][r] = from[r][c], where `from` has `rows` rows of `columns` numbers that start `stride`
/// apart, and `to` is dense.
void transpose(const float* from, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               float* to);

}  // namespace troupe::training::hub
