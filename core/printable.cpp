#include "core/printable.h"

#include <fmt/core.h>

namespace troupe {

std::string printable(std::string_view text) {
  const auto byte_at = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
  };
  // U+0080 to U+009F, in UTF-8.
  const auto c1_starts_at = [&](std::size_t i) {
    return byte_at(i) == 0xC2 && byte_at(i + 1) >= 0x80 && byte_at(i + 1) <= 0x9F;
  };

  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const unsigned byte = byte_at(i);
    const bool c0 = (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F;
    if (c0 || c1_starts_at(i) || (i > 0 && c1_starts_at(i - 1))) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

}  // namespace troupe
