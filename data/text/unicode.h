// UTF-8, and the properties of characters as the `tokenizers` library sees them. They come from
// tables of our own, so that no id depends on the Unicode version of a host's libraries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::data {

struct Character {
  char32_t code = 0;
  std::size_t size = 0;
};

constexpr bool is_continuation(char byte) { return (static_cast<std::uint8_t>(byte) >> 6U) == 2; }

/// The character that starts at `at`, which must be valid UTF-8.
inline Character character_at(std::string_view text, std::size_t at) {
  const auto byte = [&](std::size_t i) -> char32_t {
    return static_cast<std::uint8_t>(text[at + i]);
  };
  const char32_t lead = byte(0);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) code = code << 6U | (byte(i) & 0x3FU);
  return {code, size};
}

/// Where the character that holds the byte at `at` starts.
inline std::size_t character_start(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && is_continuation(text[at])) --at;
  return at;
}

void append_character(char32_t code, std::string& text);

/// The length of the longest start of `text` that is valid UTF-8.
std::size_t valid_utf8_size(std::string_view text);

/// Takes all but an unfinished last character out of `bytes`, with U+FFFD for what is invalid.
std::string take_characters(std::string& bytes);

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

using Properties = std::uint8_t;
/// \p{L}, \p{N} and \s in a split pattern.
inline constexpr Properties kLetter = 1, kNumber = 2, kSpace = 4;
/// What the Digits pre-tokenizer splits off.
inline constexpr Properties kDigit = 8;
/// NFC may change or move it, or join it to what comes before.
inline constexpr Properties kNfcUnstable = 16;
/// It can take part in NFC at all.
inline constexpr Properties kNfcKnown = 32;
/// It continues a grapheme. Set only in the Basic Multilingual Plane.
inline constexpr Properties kExtender = 64;

/// Indexed by code point.
const Properties* property_table();

inline bool has(char32_t code, Properties any_of) { return (property_table()[code] & any_of) != 0; }

/// Valid UTF-8 without the white space at one end.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace troupe::data
