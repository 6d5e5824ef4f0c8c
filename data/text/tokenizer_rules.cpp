#include "data/text/tokenizer_rules.h"

namespace troupe::data {

const std::array<char32_t, 256>& byte_alphabet() {
  static constexpr std::array<char32_t, 256> kAlphabet = [] {
    std::array<char32_t, 256> alphabet{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      alphabet[byte] = printable ? byte : spare++;
    }
    return alphabet;
  }();
  return kAlphabet;
}

bool has_inner_space_mark(std::string_view token) {
  while (token.starts_with(kSpaceMark)) token.remove_prefix(kSpaceMark.size());
  return token.find(kSpaceMark) != std::string_view::npos;
}

}  // namespace troupe::data
