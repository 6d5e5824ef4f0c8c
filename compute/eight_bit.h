#pragma once

#include <cstdint>

namespace troupe::compute {

/// The type to which training rounds the operands of its large matrix products, if any.
enum class EightBit : std::uint8_t { kNone, kInt8, kFp8 };

}  // namespace troupe::compute
