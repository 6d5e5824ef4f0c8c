// The part of Jinja that chat templates use for plain conversations, with transformers' settings.
// Running a model's own template keeps each of its quirks. What is not implemented is refused.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::data::jinja {

struct Node {
  enum class Kind : std::uint8_t {
    /// `text` is the value.
    kString,
    kNumber,
    /// `text` is the name.
    kVariable,
    kList,
    /// `text` is the operator, and the children are its operands. Beside the usual ones there are
    /// "[]", "[:]", "if" (condition, then, else) and "=" (a call's keyword and its value).
    kOperator,
    /// `text` is the name after "|" for a filter, "?" for a test and "." for a method. The first
    /// child is what it is applied to.
    kCall,
    kSequence,
    kPrint,
    /// Condition, body, condition, body...
    kIf,
    /// Variable, list, body.
    kFor,
    /// Target, value.
    kSet
  };

  Kind kind = Kind::kSequence;
  std::string text;
  std::vector<Node> children;
};

struct Value;
using Items = std::vector<std::pair<std::string, Value>>;

struct Value {
  enum class Kind : std::uint8_t { kUndefined, kNone, kFlag, kNumber, kString, kList, kMap };

  Kind kind = Kind::kUndefined;
  std::int64_t number = 0;
  std::string text;
  /// A list's have no names.
  std::shared_ptr<Items> items;
  /// How deeply lists and mappings nest in it.
  int depth = 0;
};

Value flag(bool value);
Value string(std::string_view text);
Value list(Items items);
Value map(Items items);

// Both throw InputError that names what is wrong or not implemented.

/// `source` must be UTF-8, as must all strings in `variables`.
Node parse(std::string_view source);
std::string render(const Node& root, Items variables);

}  // namespace troupe::data::jinja
