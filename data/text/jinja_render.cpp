#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <span>

#include "core/error.h"
#include "data/text/jinja.h"
#include "data/text/unicode.h"

namespace troupe::data::jinja {
namespace {

using enum Value::Kind;
using Values = std::span<const Value>;

// Steps and bytes made both count as work, so that a template cannot run or grow without end.
constexpr std::int64_t kBaseWork = 4 << 20;
constexpr std::int64_t kStepWork = 16;
constexpr std::int64_t kWorkPerInputByte = 256;
/// Freeing a value recurses.
constexpr int kMaxValueDepth = 64;
/// Each character that is stripped is looked for among these.
constexpr std::size_t kMaxStripBytes = 256;

[[noreturn]] void unsupported(std::string_view what) {
  throw InputError(fmt::format("its use of {:?} is not implemented", what));
}

Value number(std::int64_t value) { return {kNumber, value}; }

Value container(Value::Kind kind, Items items) {
  int depth = 1;
  for (const auto& [name, value] : items) depth = std::max(depth, value.depth + 1);
  if (depth > kMaxValueDepth) throw InputError("its lists are nested too deeply");
  return {kind, 0, {}, std::make_shared<Items>(std::move(items)), depth};
}

/// In linear time, which `find` does not promise.
std::size_t place_of(std::string_view part, std::string_view text) {
  if (part.empty()) return 0;
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

bool is_true(const Value& value) {
  return value.number != 0 || !value.text.empty() || (value.items && !value.items->empty());
}

bool is_numeric(const Value& value) { return value.kind == kFlag || value.kind == kNumber; }

bool are_equal(const Value& left, const Value& right) {
  if (left.items && right.items) unsupported("==");
  return (left.kind == right.kind || (is_numeric(left) && is_numeric(right))) &&
         left.number == right.number && left.text == right.text;
}

std::string printed(const Value& value) {
  if (value.items) unsupported("a list or a mapping as text");
  if (value.kind == kNone) return "None";
  if (value.kind == kFlag) return value.number != 0 ? "True" : "False";
  return value.kind == kNumber ? std::to_string(value.number) : value.text;
}

/// A list's items, or a string's characters.
Items elements(const Value& value) {
  if (value.kind == kList) return *value.items;
  if (value.kind != kString && value.kind != kUndefined) unsupported("something else as a list");
  Items characters;
  for (std::size_t at = 0; at < value.text.size(); at += characters.back().second.text.size()) {
    characters.emplace_back("", string(value.text.substr(at, character_at(value.text, at).size)));
  }
  return characters;
}

std::int64_t length(const Value& value) {
  if (value.items) return std::ssize(*value.items);
  return std::ssize(value.text) - std::ranges::count_if(value.text, is_continuation);
}

Value* member(const Value& of, std::string_view name) {
  const auto found = std::ranges::find(*of.items, name, &Items::value_type::first);
  return found == of.items->end() ? nullptr : &found->second;
}

Value item(const Value& of, const Value& key) {
  if (of.kind == kUndefined) throw InputError("it looks into something that is undefined");
  if (key.kind != kNumber) {
    const Value* found = of.kind == kMap ? member(of, key.text) : nullptr;
    return found != nullptr ? *found : Value();
  }
  const std::int64_t index = key.number < 0 ? key.number + length(of) : key.number;
  if (index < 0 || index >= length(of)) return {};
  return of.kind == kList ? (*of.items)[index].second : elements(of)[index].second;
}

Value slice(const Value& of, const Value& from, const Value& to, const Value& step) {
  Items all = elements(of);
  if (step.number == -1 && from.kind == kNone && to.kind == kNone) {
    std::ranges::reverse(all);
  } else if (step.kind != kNone) {
    unsupported("a slice with a step");
  }
  const auto bound = [&](const Value& given, std::int64_t absent) {
    if (given.kind == kNone) return absent;
    return std::clamp<std::int64_t>(given.number + (given.number < 0 ? length(of) : 0), 0,
                                    length(of));
  };
  const std::int64_t begin = bound(from, 0);
  Items part(all.begin() + begin, all.begin() + std::max(begin, bound(to, length(of))));
  if (of.kind != kString) return list(std::move(part));
  Value text = string("");
  for (const auto& character : part) text.text += character.second.text;
  return text;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.kind == kString) return place_of(part.text, whole.text) != std::string::npos;
  if (whole.kind == kMap) return member(whole, part.text) != nullptr;
  return std::ranges::any_of(elements(whole),
                             [&](auto& one) { return are_equal(one.second, part); });
}

Value operate(std::string_view op, Values operands) {
  const Value& left = operands.front();
  if (op == "not") return flag(!is_true(left));
  const Value& right = operands[1];
  if (op == "[]") return item(left, right);
  if (op == "[:]") return slice(left, right, operands[2], operands[3]);
  if (op == "==" || op == "!=") return flag(are_equal(left, right) == (op == "=="));
  if (op == "in" || op == "not in") return flag(contains(right, left) == (op == "in"));
  if (op == "~" || (op == "+" && left.kind == kString && right.kind == kString)) {
    return string(printed(left) + printed(right));
  }
  if (!is_numeric(left) || !is_numeric(right)) unsupported(op);
  const std::int64_t a = left.number;
  const std::int64_t b = right.number;
  if (op == "<" || op == ">=") return flag((a < b) == (op == "<"));
  if (op == ">" || op == "<=") return flag((a > b) == (op == ">"));
  if (std::abs(a) > INT32_MAX || std::abs(b) > INT32_MAX) unsupported("large numbers");
  if (op == "+" || op == "-") return number(op == "+" ? a + b : a - b);
  if (op == "%" && a >= 0 && b > 0) return number(a % b);
  unsupported(op);
}

/// As Python does it: of white space, or of the characters that are `given`.
Value stripped(std::string_view text, Values given, bool left, bool right) {
  if (!given.empty() && given.front().text.size() > kMaxStripBytes) {
    unsupported("so many characters to strip");
  }
  const auto goes = [&](std::string_view one) {
    const char32_t code = character_at(one, 0).code;
    if (!given.empty()) return given.front().text.find(one) != std::string::npos;
    return has(code, kSpace) || (code >= 0x1C && code <= 0x1F);
  };
  while (left && !text.empty() && goes(text.substr(0, character_at(text, 0).size))) {
    text.remove_prefix(character_at(text, 0).size);
  }
  while (right && !text.empty() && goes(text.substr(character_start(text, text.size() - 1)))) {
    text = text.substr(0, character_start(text, text.size() - 1));
  }
  return string(text);
}

Value split(std::string_view text, std::string_view separator) {
  Items parts;
  while (true) {
    const std::size_t end = place_of(separator, text);
    parts.emplace_back("", string(text.substr(0, end)));
    if (end == std::string_view::npos) return list(std::move(parts));
    text.remove_prefix(end + separator.size());
  }
}

Value call_on_string(std::string_view name, const std::string& text, Values given) {
  if (name == ".strip" || name == "|trim") return stripped(text, given, true, true);
  if (name == ".lstrip") return stripped(text, given, true, false);
  if (name == ".rstrip") return stripped(text, given, false, true);
  if (given.size() != 1 || given.front().text.empty()) unsupported(name);
  if (name == ".startswith") return flag(text.starts_with(given.front().text));
  if (name == ".endswith") return flag(text.ends_with(given.front().text));
  if (name == ".split") return split(text, given.front().text);
  unsupported(name);
}

Value test(std::string_view name, const Value& value) {
  if (name == "?defined") return flag(value.kind != kUndefined);
  if (name == "?undefined") return flag(value.kind == kUndefined);
  if (name == "?none") return flag(value.kind == kNone);
  if (name == "?string") return flag(value.kind == kString);
  if (name == "?mapping") return flag(value.kind == kMap);
  if (name == "?iterable") return flag(value.kind != kNone && !is_numeric(value));
  if (name == "?true") return flag(value.kind == kFlag && is_true(value));
  if (name == "?false") return flag(value.kind == kFlag && !is_true(value));
  unsupported(name.substr(1));
}

Value call(std::string_view name, Values arguments) {
  if (arguments.empty()) unsupported(name);
  const Value& subject = arguments.front();
  if (name == "raise_exception") throw InputError(fmt::format("it says {:?}", subject.text));
  if (name.starts_with('?')) return test(name, subject);
  if (name == "|length") return number(length(subject));
  if (name == "|first" || name == "|last") return item(subject, number(name == "|first" ? 0 : -1));
  if (name == "|default" && arguments.size() == 2)
    return arguments[subject.kind == kUndefined ? 1 : 0];
  if (name == ".get" && subject.kind == kMap && arguments.size() > 1) {
    const Value* found = member(subject, arguments[1].text);
    return found != nullptr ? *found : arguments.size() > 2 ? arguments[2] : Value{kNone};
  }
  if (subject.kind != kString) unsupported(name);
  return call_on_string(name, subject.text, arguments.subspan(1));
}

/// What it takes to make `elements` of a value.
std::int64_t work_of_elements(const Value& value) {
  if (!value.items) return kStepWork * std::ssize(value.text);
  std::int64_t work = 0;
  for (const auto& [name, one] : *value.items) {
    work += kStepWork + std::ssize(name) + std::ssize(one.text);
  }
  return work;
}

/// What an operator or a call takes beyond reading its operands' text.
std::int64_t extra_work(std::string_view name, Values operands) {
  if (operands.empty()) return 0;
  const Value& subject = operands.front();
  if (name == ".split" && operands.size() == 2 && !operands[1].text.empty()) {
    return kStepWork * std::ranges::count(subject.text, operands[1].text.front());
  }
  const bool picks = name == "[]" || name == "|first" || name == "|last";
  if (name == "[:]" || (picks && subject.kind == kString)) return work_of_elements(subject);
  if (name == "in" || name == "not in") {
    return operands.back().items ? work_of_elements(operands.back()) : 0;
  }
  return subject.kind == kMap ? std::ssize(*subject.items) : 0;
}

std::int64_t input_bytes(const Items& items) {
  std::int64_t bytes = 0;
  for (const auto& [name, value] : items) {
    bytes += kStepWork + std::ssize(value.text) + (value.items ? input_bytes(*value.items) : 0);
  }
  return bytes;
}

class Renderer {
 public:
  explicit Renderer(Items variables) : variables_(std::move(variables)) {}

  std::string take_output() { return std::move(output_); }

  void run(const Node& node) {
    const std::vector<Node>& parts = node.children;
    if (node.kind == Node::Kind::kPrint) {
      output_ += printed(evaluate(parts[0]));
    } else if (node.kind == Node::Kind::kSet) {
      assign(parts[0], evaluate(parts[1]));
    } else if (node.kind == Node::Kind::kFor) {
      const Value all = evaluate(parts[1]);
      spend(work_of_elements(all));
      loop(parts[0], elements(all), parts[2]);
    } else if (node.kind == Node::Kind::kIf) {
      std::size_t i = 0;
      while (i < parts.size() && !is_true(evaluate(parts[i]))) i += 2;
      if (i < parts.size()) run(parts[i + 1]);
    } else {
      for (const Node& part : parts) run(part);
    }
  }

 private:
  void spend(std::int64_t work) {
    work_left_ -= work;
    if (work_left_ < 0) throw InputError("it takes too many steps, or makes too much text");
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Node::Kind::kVariable && target.children.empty()) {
      variables_.emplace_back(target.text, std::move(value));
      return;
    }
    const bool is_member = target.kind == Node::Kind::kOperator && target.text == "[]";
    const Value owner = is_member ? evaluate(target.children[0]) : Value();
    if (owner.kind != kMap || value.items) unsupported("this kind of assignment");
    spend(std::ssize(*owner.items) + std::ssize(target.children[1].text));
    const std::string& name = target.children[1].text;
    if (member(owner, name) == nullptr) owner.items->emplace_back(name, Value());
    *member(owner, name) = std::move(value);
  }

  void loop(const Node& variable, const Items& items, const Node& body) {
    const std::size_t outer = variables_.size();
    const auto count = std::ssize(items);
    for (std::int64_t i = 0; i < count; ++i) {
      assign(variable, items[i].second);
      variables_.emplace_back("loop",
                              map({{"index0", number(i)},
                                   {"index", number(i + 1)},
                                   {"revindex0", number(count - i - 1)},
                                   {"revindex", number(count - i)},
                                   {"length", number(count)},
                                   {"first", flag(i == 0)},
                                   {"last", flag(i + 1 == count)},
                                   {"previtem", i > 0 ? items[i - 1].second : Value()},
                                   {"nextitem", i + 1 < count ? items[i + 1].second : Value()}}));
      run(body);
      variables_.resize(outer);
    }
  }

  [[nodiscard]] Value variable(const std::string& name) const {
    if (name == "true" || name == "True") return flag(true);
    if (name == "false" || name == "False") return flag(false);
    if (name == "none" || name == "None") return {kNone};
    for (const auto& [known, value] : variables_ | std::views::reverse) {
      if (known == name) return value;
    }
    return {};
  }

  Value evaluate(const Node& node) {
    Value value = compute(node);
    spend(kStepWork + std::ssize(value.text));
    return value;
  }

  Value compute(const Node& node) {
    const std::vector<Node>& parts = node.children;
    if (node.kind == Node::Kind::kString) return string(node.text);
    if (node.kind == Node::Kind::kNumber) return number(std::stoll(node.text));
    if (node.kind == Node::Kind::kVariable) {
      spend(std::ssize(variables_) + std::ssize(node.text));
      return variable(node.text);
    }
    if (node.kind == Node::Kind::kOperator) {
      if (node.text == "if") return evaluate(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
      if (node.text == "and" || node.text == "or") {
        Value left = evaluate(parts[0]);
        return is_true(left) == (node.text == "or") ? left : evaluate(parts[1]);
      }
    }
    if (node.kind == Node::Kind::kList || node.text == "namespace") {
      Items items;
      for (const Node& part : parts) {
        const bool named = part.kind == Node::Kind::kOperator && part.text == "=";
        items.emplace_back(named ? part.children[0].text : "",
                           evaluate(named ? part.children[1] : part));
        spend(std::ssize(items.back().first));
      }
      return node.kind == Node::Kind::kList ? list(std::move(items)) : map(std::move(items));
    }
    std::vector<Value> operands;
    operands.reserve(parts.size());
    for (const Node& part : parts) operands.push_back(evaluate(part));
    spend(extra_work(node.text, operands));
    return node.kind == Node::Kind::kCall ? call(node.text, operands)
                                          : operate(node.text, operands);
  }

  /// The innermost last.
  Items variables_;
  std::string output_;
  std::int64_t work_left_ = kBaseWork + kWorkPerInputByte * input_bytes(variables_);
};

}  // namespace

Value flag(bool value) { return {kFlag, value ? 1 : 0}; }
Value string(std::string_view text) { return {kString, 0, std::string(text)}; }
Value list(Items items) { return container(kList, std::move(items)); }
Value map(Items items) { return container(kMap, std::move(items)); }

std::string render(const Node& root, Items variables) {
  Renderer renderer(std::move(variables));
  renderer.run(root);
  return renderer.take_output();
}

}  // namespace troupe::data::jinja
