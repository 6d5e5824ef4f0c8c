#include "core/printable.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace troupe {
namespace {

bool is_obeyed(utf8proc_int32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7F && code <= 0x9F);
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return is_control || reorders;
}

std::string spelled_out(std::string_view text, std::string_view kept_controls) {
  std::string shown;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &code);
    const std::string_view next = text.substr(0, size > 0 ? size : 1);
    text.remove_prefix(next.size());
    if ((size > 0 && !is_obeyed(code)) || kept_controls.find(next) != std::string_view::npos) {
      shown += next;
      continue;
    }
    for (const char byte : next) shown += fmt::format("\\x{:02x}", byte & 0xFF);
  }
  return shown;
}

}  // namespace

std::string printable(std::string_view text) { return spelled_out(text, "\n\t"); }

std::string printable_line(std::string_view text) { return spelled_out(text, "\t"); }

}  // namespace troupe
