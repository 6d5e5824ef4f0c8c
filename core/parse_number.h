#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace troupe {

/// Nothing unless all of `text` is a number that T holds.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Whether all of `text` is a whole number from 0, which is then in `count`.
inline bool parse_count(std::string_view text, std::int64_t& count) {
  count = parse_number<std::int64_t>(text).value_or(-1);
  return count >= 0;
}

}  // namespace troupe
