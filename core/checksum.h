#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace troupe {

/// CRC-32C. To checksum a stream, pass the result so far as `previous`.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t previous = 0);
std::uint32_t crc32c(std::string_view bytes, std::uint32_t previous = 0);

/// The form in which TensorFlow's files store a CRC.
std::uint32_t masked_crc(std::uint32_t crc);

}  // namespace troupe
