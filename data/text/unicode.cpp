#include "data/text/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstring>
#include <span>
#include <vector>

namespace troupe::data {
namespace {

#include "data/text/unicode_tables.inc"

std::vector<Properties> make_property_table() {
  std::vector<Properties> table(0x110000);
  const auto mark = [&](std::span<const char32_t> bounds, Properties property) {
    for (std::size_t i = 0; i < bounds.size(); i += 2) {
      for (char32_t code = bounds[i]; code < bounds[i + 1]; ++code) table[code] |= property;
    }
  };
  mark(kLetters, kLetter);
  mark(kNumbers, kNumber);
  mark(kSpaces, kSpace);
  mark(kDigits, kDigit);
  mark(kNfcUnstables, kNfcUnstable);
  mark(kNfcKnowns, kNfcKnown);
  mark(kExtenders, kExtender);
  return table;
}

/// The size of the character that `text` starts with, or a negative number if it is invalid.
std::ptrdiff_t checked_size(std::string_view text) {
  utf8proc_int32_t code = 0;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &code);
}

/// Whether more bytes could make `start` one character. One of the two fillings suits every lead.
bool is_unfinished(std::string_view start) {
  return checked_size(std::string(start) + "\x80\x80\x80") > std::ssize(start) ||
         checked_size(std::string(start) + "\xBF\xBF\xBF") > std::ssize(start);
}

}  // namespace

const Properties* property_table() {
  static const std::vector<Properties> table = make_property_table();
  return table.data();
}

void append_character(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::size_t valid_utf8_size(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    if (std::uint64_t word = 0; at + sizeof(word) <= text.size()) {
      std::memcpy(&word, &text[at], sizeof(word));
      if ((word & 0x8080808080808080U) == 0) {
        at += sizeof(word);
        continue;
      }
    }
    const std::ptrdiff_t size = checked_size(text.substr(at));
    if (size < 0) break;
    at += size;
  }
  return at;
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::size_t valid = valid_utf8_size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    std::size_t broken = 0;
    while (broken < rest.size() && is_unfinished(rest.substr(0, broken + 1))) ++broken;
    if (broken == rest.size()) break;
    text += kReplacementCharacter;
    rest.remove_prefix(std::max<std::size_t>(broken, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && has(character_at(text, 0).code, kSpace)) {
    text.remove_prefix(character_at(text, 0).size);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const std::size_t last = character_start(text, text.size() - 1);
    if (!has(character_at(text, last).code, kSpace)) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace troupe::data
