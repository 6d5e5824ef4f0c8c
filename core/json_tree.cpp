#include "core/json_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"

namespace troupe {
namespace {

using Kind = Json::Kind;

/// Far beyond any vocabulary, and small enough to index tables by.
constexpr double kMaxId = 1 << 22;

/// Takes nlohmann's SAX events. Unless it `keeps` the values, it only checks them.
class TreeBuilder {
 public:
  TreeBuilder(bool one_line, bool keeps) : one_line_(one_line), keeps_(keeps) {}
  Json result() { return std::move(open_.front().items.front()); }

  bool null() { return add(Kind::kNull); }
  bool boolean(bool value) { return add(value ? Kind::kTrue : Kind::kFalse); }
  bool number_integer(std::int64_t value) { return number_float(static_cast<double>(value), {}); }
  bool number_unsigned(std::uint64_t value) { return number_float(static_cast<double>(value), {}); }
  bool number_float(double value, const std::string& text) {
    return add(Kind::kNumber, text, value);
  }
  bool string(std::string& text) { return add(Kind::kString, text); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(std::string& name) {
    key_ = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return start(Kind::kObject); }
  bool start_array(std::size_t /*size*/) { return start(Kind::kList); }
  bool end_object() { return end_array(); }
  bool end_array() {
    Json done = std::move(open_.back());
    open_.pop_back();
    if (keeps_ || open_.size() == 1) open_.back().items.push_back(std::move(done));
    return true;
  }

  [[noreturn]] bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                                const std::exception& error) const {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    // What follows quotes the input, which may be long or unprintable.
    reason = reason.substr(0, reason.find("; last read")).substr(0, 200);
    const std::size_t place = reason.find(one_line_ ? "column " : "line ");
    if (place == std::string_view::npos) throw InputError(fmt::format("not JSON: {}", reason));
    throw InputError(fmt::format("not JSON at {}", reason.substr(place)));
  }

 private:
  bool add(Kind kind, std::string_view text = {}, double number = 0) {
    count_value();
    if (!keeps_ && open_.size() > 1) return true;
    std::vector<Json>& items = open_.back().items;
    // Vocabularies are long lists, or many pairs.
    if (items.size() == items.capacity()) items.reserve(std::max<std::size_t>(2, 4 * items.size()));
    Json& value = items.emplace_back();
    value.kind = kind;
    value.key.swap(key_);
    value.text = text;
    value.number = number;
    return true;
  }

  void count_value() {
    if (++values_ <= Json::kMaxValues) return;
    throw InputError(fmt::format("the JSON has more than {} values", Json::kMaxValues));
  }

  bool start(Kind kind) {
    count_value();
    if (open_.size() > Json::kMaxDepth) {
      throw InputError(fmt::format("the JSON is nested more than {} deep", Json::kMaxDepth));
    }
    open_.push_back({.kind = kind, .key = std::exchange(key_, {})});
    return true;
  }

  bool one_line_;
  bool keeps_;
  std::size_t values_ = 0;
  std::vector<Json> open_{1};
  std::string key_;
};

[[noreturn]] void refuse(const Json& value, std::string_view expected) {
  if (value.key.empty()) throw InputError(fmt::format("{} is missing", expected));
  throw InputError(fmt::format("{:?} must be {}", value.key, expected));
}

Json scan(std::string_view text, bool keeps) {
  // nlohmann would take it for the end of the text.
  if (text.find('\0') != std::string_view::npos) throw InputError("not JSON: it has a zero byte");
  TreeBuilder builder(text.find('\n') == std::string_view::npos, keeps);
  // Unsigned bytes get a lexer of their own. For `char`, the linker may pick the copy in a file
  // that is built without optimization, which takes three times as long.
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  nlohmann::json::sax_parse(bytes, bytes + text.size(), &builder);
  return builder.result();
}

/// Every value but the first follows one of these characters.
bool may_have_too_many_values(std::string_view text) {
  const auto leads = [](char c) { return c == ',' || c == '[' || c == '{'; };
  return text.size() > 2 * Json::kMaxValues &&
         static_cast<std::size_t>(std::ranges::count_if(text, leads)) >= Json::kMaxValues;
}

}  // namespace

Json Json::parse(std::string_view text) {
  if (may_have_too_many_values(text)) scan(text, /*keeps=*/false);
  return scan(text, /*keeps=*/true);
}

const Json& Json::operator[](std::string_view name) const {
  static const Json null;
  const auto found = std::ranges::find(items, name, &Json::key);
  return found == items.end() ? null : *found;
}

const std::string& Json::string() const {
  if (!is_string()) refuse(*this, "a string");
  return text;
}

bool Json::flag(bool absent) const {
  if (is_null()) return absent;
  if (kind != Kind::kTrue && kind != Kind::kFalse) refuse(*this, "true or false");
  return kind == Kind::kTrue;
}

std::int32_t Json::id() const {
  if (kind != Kind::kNumber || number < 0 || number >= kMaxId || number != std::floor(number)) {
    refuse(*this, fmt::format("a token id below {}", kMaxId));
  }
  return static_cast<std::int32_t>(number);
}

void check_json_object(std::string_view text, std::string_view subject) {
  try {
    if (scan(text, /*keeps=*/false).kind == Kind::kObject) return;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", subject, error.what()));
  }
  throw InputError(fmt::format("{} is not a JSON object", subject));
}

}  // namespace troupe
