#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "core/error.h"
#include "data/text/jinja.h"

namespace troupe::data::jinja {
namespace {

using Kind = Node::Kind;

constexpr std::size_t kMaxSourceBytes = 256 << 10;
/// Of the tree, in which a chain such as `a + b + c` also nests.
constexpr int kMaxDepth = 200;
constexpr std::string_view kBlanks = " \t\n\v\f";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameCharacters =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

template <class... Nodes>
Node node(Kind kind, std::string_view text, Nodes... children) {
  Node made{kind, std::string(text)};
  (made.children.push_back(std::move(children)), ...);
  return made;
}

Node none() { return node(Kind::kVariable, "none"); }

/// Each method consumes what it parses from the front of `rest_`.
class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  Node whole() {
    Node root = statements();
    if (!rest_.empty()) refuse();
    return root;
  }

 private:
  /// Counts the depth of the tree, and takes it back at the end of a scope.
  struct Nesting {
    int& depth;
    int outer = depth;
    ~Nesting() { depth = outer; }
    void deepen() const {
      if (++depth > kMaxDepth) throw InputError("it is nested too deeply");
    }
  };

  [[noreturn]] void refuse() const {
    throw InputError(
        fmt::format("the Jinja at {:?} is wrong or not implemented", rest_.substr(0, 40)));
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_all(std::string_view set) { return take(rest_.find_first_not_of(set)); }

  bool accept(std::string_view token) {
    take_all(kBlanks);
    const bool is_word = kNameCharacters.find(token.front()) != std::string_view::npos;
    const std::size_t size = is_word ? rest_.find_first_not_of(kNameCharacters) : token.size();
    if (rest_.substr(0, size) != token) return false;
    take(size);
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }
  std::string name() {
    take_all(kBlanks);
    const std::string_view word = take_all(kNameCharacters);
    if (word.empty()) refuse();
    return std::string(word);
  }

  bool at_tag_end() {
    take_all(kBlanks);
    return std::ranges::any_of(std::array{"%}", "-%}", "+%}", "}}", "-}}"},
                               [&](const char* end) { return rest_.starts_with(end); });
  }

  void end_tag(std::string_view end = "%}") {
    const bool strips = accept("-");
    const bool keeps = accept("+");
    expect(end);
    if (strips) take_all(kBlanks);
    if (!keeps && end != "}}" && rest_.starts_with('\n')) take(1);
  }

  /// Up to the next tag, less the white space that the tag takes away.
  std::string_view literal_text() {
    std::size_t size = rest_.find('{');
    while (size < rest_.size() && rest_.substr(size + 1, 1).find_first_of("{%#") != 0) {
      size = rest_.find('{', size + 1);
    }
    const std::string_view text = take(size);
    if (rest_.size() < 3 || rest_[2] == '+') return text;
    if (rest_[2] == '-') return text.substr(0, text.find_last_not_of(kBlanks) + 1);
    const std::string_view kept = text.substr(0, text.find_last_not_of(" \t") + 1);
    const std::size_t end = kept.data() + kept.size() - source_.data();
    return rest_[1] != '{' && (end == 0 || source_[end - 1] == '\n') ? kept : text;
  }

  /// Stops inside the first tag that starts no statement, such as `endif`.
  Node statements() {
    const Nesting nesting{depth_};
    nesting.deepen();
    Node sequence;
    std::vector<Node>& list = sequence.children;
    while (true) {
      list.push_back(node(Kind::kPrint, "", node(Kind::kString, literal_text())));
      const std::string_view opening = take(2);
      if (opening.empty()) return sequence;
      if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
      if (opening == "{#") {
        const std::size_t end = rest_.find("#}");
        take(end > 0 && end < rest_.size() && rest_[end - 1] == '-' ? end - 1 : end);
        end_tag("#}");
      } else if (opening == "{{") {
        list.push_back(node(Kind::kPrint, "", expression()));
        end_tag("}}");
      } else if (accept("if")) {
        list.push_back(if_statement());
      } else if (accept("for")) {
        list.push_back(for_statement());
      } else if (accept("set")) {
        Node target = postfix();
        expect("=");
        list.push_back(node(Kind::kSet, "", std::move(target), expression()));
        end_tag();
      } else if (accept("generation") || accept("endgeneration")) {
        end_tag();
      } else {
        if (rest_.empty()) refuse();
        return sequence;
      }
    }
  }

  Node body() {
    end_tag();
    return statements();
  }

  Node if_statement() {
    Node result{Kind::kIf};
    for (bool more = true; more; more = accept("elif")) {
      result.children.push_back(expression());
      result.children.push_back(body());
    }
    if (accept("else")) {
      result.children.push_back(node(Kind::kVariable, "true"));
      result.children.push_back(body());
    }
    expect("endif");
    end_tag();
    return result;
  }

  Node for_statement() {
    Node variable = node(Kind::kVariable, name());
    while (accept(",")) variable.children.push_back(node(Kind::kVariable, name()));
    expect("in");
    Node items = binary(0);
    Node result = node(Kind::kFor, "", std::move(variable), std::move(items), body());
    expect("endfor");
    end_tag();
    return result;
  }

  Node expression() {
    const Nesting nesting{depth_};
    nesting.deepen();
    Node value = binary(0);
    if (!accept("if")) return value;
    Node condition = binary(0);
    Node otherwise = accept("else") ? expression() : node(Kind::kVariable, "");
    return node(Kind::kOperator, "if", std::move(condition), std::move(value),
                std::move(otherwise));
  }

  Node binary(std::size_t level) {
    static const std::vector<std::vector<std::string_view>> levels = {
        {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">", "in", "not"}, {"+", "-"}, {"~"}, {"%"}};
    constexpr std::size_t kComparisons = 2;
    const Nesting nesting{depth_};
    if (level == levels.size()) return filtered();
    if (level == kComparisons && accept("not")) {
      nesting.deepen();
      return node(Kind::kOperator, "not", binary(level));
    }
    Node left = binary(level + 1);
    while (!at_tag_end()) {
      const auto found = std::ranges::find_if(levels[level], [&](auto op) { return accept(op); });
      if (found == levels[level].end()) break;
      nesting.deepen();
      if (*found == "not") expect("in");
      left = node(Kind::kOperator, *found == "not" ? "not in" : *found, std::move(left),
                  binary(level + 1));
      if (level == kComparisons) break;  // Chained comparisons are not implemented.
    }
    return left;
  }

  Node filtered() {
    const Nesting nesting{depth_};
    Node value =
        accept("-") ? node(Kind::kOperator, "-", node(Kind::kNumber, "0"), postfix()) : postfix();
    while (true) {
      const bool is_test = accept("is");
      if (!is_test && !accept("|")) return value;
      nesting.deepen();
      const bool negated = is_test && accept("not");
      value = node(Kind::kCall, (is_test ? "?" : "|") + name(), std::move(value));
      if (accept("(")) arguments(")", value);
      if (negated) value = node(Kind::kOperator, "not", std::move(value));
    }
  }

  void arguments(std::string_view closing, Node& call) {
    while (!accept(closing)) {
      Node argument = expression();
      if (accept("=") || accept(":")) {
        argument = node(Kind::kOperator, "=", std::move(argument), expression());
      }
      call.children.push_back(std::move(argument));
      if (!accept(",") && !rest_.starts_with(closing)) refuse();
    }
  }

  Node postfix() {
    const Nesting nesting{depth_};
    Node value = primary();
    while (true) {
      nesting.deepen();
      if (accept("[")) {
        value = subscript(std::move(value));
      } else if (accept(".")) {
        const std::string member = name();
        if (accept("(")) {
          value = node(Kind::kCall, "." + member, std::move(value));
          arguments(")", value);
        } else {
          value = node(Kind::kOperator, "[]", std::move(value), node(Kind::kString, member));
        }
      } else {
        return value;
      }
    }
  }

  Node subscript(Node of) {
    Node result = node(Kind::kOperator, "[]", std::move(of));
    for (bool more = true; more; more = accept(":")) {
      take_all(kBlanks);
      result.children.push_back(rest_.starts_with(':') || rest_.starts_with(']') ? none()
                                                                                 : expression());
    }
    expect("]");
    if (result.children.size() > 4) refuse();
    if (result.children.size() == 3) result.children.push_back(none());
    if (result.children.size() == 4) result.text = "[:]";
    return result;
  }

  Node primary() {
    Node value;
    if (accept("(")) {
      value = expression();
      if (!accept(",")) {
        expect(")");
        return value;
      }
      value = node(Kind::kList, "", std::move(value));
      arguments(")", value);
    } else if (accept("[")) {
      arguments("]", value = {Kind::kList});
    } else if (accept("{")) {
      arguments("}", value = {Kind::kCall, "{}"});
    } else if (at_quote()) {
      value = {Kind::kString};
      while (at_quote()) value.text += quoted();
    } else if (const std::string_view digits = take_all(kDigits); !digits.empty()) {
      if (digits.size() > 9) refuse();
      value = node(Kind::kNumber, digits);
    } else {
      value = node(Kind::kVariable, name());
      if (accept("(")) arguments(")", value = {Kind::kCall, value.text});
    }
    return value;
  }

  bool at_quote() {
    take_all(kBlanks);
    return rest_.starts_with('"') || rest_.starts_with('\'');
  }

  std::string quoted() {
    constexpr std::string_view kEscapes = "nrt\\'\"";
    constexpr std::string_view kMeanings = "\n\r\t\\'\"";
    std::string text;
    for (const std::string_view quote = take(1); !rest_.starts_with(quote); take(1)) {
      if (rest_.size() < 2) refuse();
      if (rest_.front() == '\\') {
        const std::size_t escape = kEscapes.find(rest_[1]);
        if (escape == std::string_view::npos) refuse();
        text += kMeanings[escape];
        take(1);
      } else {
        text += rest_.front();
      }
    }
    take(1);
    return text;
  }

  std::string_view source_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw InputError(fmt::format("it is longer than {} KiB", kMaxSourceBytes >> 10));
  }
  std::string text = boost::replace_all_copy(std::string(source), "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return Parser(text).whole();
}

}  // namespace troupe::data::jinja
