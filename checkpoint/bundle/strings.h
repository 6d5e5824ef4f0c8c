// How a bundle stores the elements whose size varies: strings and variants.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace troupe::checkpoint {

struct EncodedStrings {
  std::string bytes;
  /// Masked. It is not simply the CRC of `bytes`.
  std::uint32_t crc = 0;
};

EncodedStrings encode_strings(DType dtype, const std::vector<std::string>& elements);

/// Nothing unless `stored` is exactly `count` elements, with every checksum right.
std::optional<std::vector<std::string>> decode_strings(DType dtype, const EncodedStrings& stored,
                                                       std::int64_t count);

}  // namespace troupe::checkpoint
