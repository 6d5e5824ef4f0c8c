#include "launcher/cluster/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/printable.h"

namespace troupe::launcher {

bool is_made_of(std::string_view word, std::string_view others) {
  return !word.empty() && std::ranges::all_of(word, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || others.find(letter) != std::string_view::npos;
  });
}

std::string shell_word(std::string_view word) {
  if (is_made_of(word, "_-+=.,/:@%")) return std::string(word);
  const bool spell_out = printable(word) != word || word.find('\n') != std::string_view::npos;
  std::string quoted = spell_out ? "$'" : "'";
  for (const unsigned char byte : word) {
    if (spell_out && (std::isprint(byte) == 0 || byte == '\'' || byte == '\\')) {
      quoted += fmt::format("\\{:03o}", byte);
    } else {
      quoted += byte == '\'' ? "'\\''" : std::string(1, byte);
    }
  }
  return quoted + "'";
}

std::string shell_line(const Words& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string shell_line(const Invocation& invocation) {
  std::string line;
  for (const auto& [name, value] : invocation.environment) {
    line += fmt::format("{}={} ", name, shell_word(value));
  }
  return line + shell_line(invocation.words);
}

}  // namespace troupe::launcher
