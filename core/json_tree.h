// A read-only JSON tree. Objects keep their order in flat lists, so that a vocabulary of some
// hundred thousand keys loads quickly; looking a key up takes a pass over them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

struct Json {
  enum class Kind : std::uint8_t { kNull, kFalse, kTrue, kNumber, kString, kList, kObject };
  /// Copying or freeing a value recurses, and each value takes about a hundred bytes.
  static constexpr std::size_t kMaxDepth = 64;
  static constexpr std::size_t kMaxValues = 4'000'000;

  Kind kind = Kind::kNull;
  /// Its name in the object that holds it.
  std::string key;
  /// A string's contents, or a fraction as it was written.
  std::string text;
  double number = 0;
  std::vector<Json> items;

  /// Throws InputError that says what is wrong and where, or which limit is passed.
  static Json parse(std::string_view text);

  /// Null if this is no object or has no such key.
  const Json& operator[](std::string_view name) const;
  [[nodiscard]] bool is_null() const { return kind == Kind::kNull; }
  [[nodiscard]] bool is_string() const { return kind == Kind::kString; }

  // These throw InputError, naming the key, for a value of another kind.

  [[nodiscard]] const std::string& string() const;
  /// `absent` stands for null.
  [[nodiscard]] bool flag(bool absent = false) const;
  /// A whole number that could be a token's id.
  [[nodiscard]] std::int32_t id() const;
};

/// Throws InputError that begins with `subject`, unless `Json::parse` would make an object of
/// `text`.
void check_json_object(std::string_view text, std::string_view subject);

}  // namespace troupe
