#include "core/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>

namespace troupe {

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t previous) {
  constexpr std::size_t kLongestRun = std::size_t{1} << 30U;  // ISA-L counts in an int.
  std::uint32_t state = ~previous;
  while (!bytes.empty()) {
    const std::size_t run = std::min(bytes.size(), kLongestRun);
    // ISA-L only reads the buffer, although its signature does not say so.
    auto* start = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(start, static_cast<int>(run), state);
    bytes = bytes.subspan(run);
  }
  return ~state;
}

std::uint32_t crc32c(std::string_view bytes, std::uint32_t previous) {
  return crc32c(std::as_bytes(std::span(bytes)), previous);
}

std::uint32_t masked_crc(std::uint32_t crc) { return std::rotr(crc, 15) + 0xA282EAD8U; }

}  // namespace troupe
