#include "data/text/word_splitter.h"

#include <algorithm>
#include <array>

#include "data/text/unicode.h"

namespace troupe::data {
namespace {

using Pattern = WordSplitter::Pattern;
using Words = std::vector<std::string_view>;

constexpr char32_t kSpaceMarkCode = U'\u2581';
constexpr Properties kClasses = kLetter | kNumber | kSpace;
constexpr Properties kOther = 0;

constexpr std::array<std::pair<Pattern, std::string_view>, 3> kExpressions = {{
    {Pattern::kGpt2,
     R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"},
    {Pattern::kLlama3, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                       R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {Pattern::kQwen2, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                      R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
}};

bool is_line_end(char byte) { return byte == '\r' || byte == '\n'; }

/// Each method takes where something starts, and returns where it ends.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  [[nodiscard]] std::size_t character(std::size_t at) const {
    return at + character_at(text_, at).size;
  }

  /// Characters whose properties, of those in `mask`, are `wanted`.
  [[nodiscard]] std::size_t run(std::size_t at, Properties wanted,
                                Properties mask = kClasses) const {
    while (at < text_.size()) {
      const Character next = character_at(text_, at);
      if ((properties_[next.code] & mask) != wanted) break;
      at += next.size;
    }
    return at;
  }

  [[nodiscard]] std::size_t word(std::size_t at, Pattern pattern) const {
    switch (pattern) {
      case Pattern::kGpt2:
        return gpt2_word(at);
      case Pattern::kLlama3:
        return llama3_word(at, 3);
      case Pattern::kQwen2:
        return llama3_word(at, 1);
      case Pattern::kMarkRuns:
        while (text_.substr(at).starts_with(kSpaceMark)) at += kSpaceMark.size();
        [[fallthrough]];
      case Pattern::kEachMark:
        return std::min(text_.find(kSpaceMark, at + 1), text_.size());
      default:
        return text_.size();
    }
  }

 private:
  /// The end of the text counts as white space.
  [[nodiscard]] Properties class_at(std::size_t at) const {
    return at < text_.size() ? properties_[character_at(text_, at).code] & kClasses : kSpace;
  }

  [[nodiscard]] std::size_t contraction(std::size_t at, bool any_case) const {
    if (text_[at] != '\'') return at;
    std::string next(text_.substr(at + 1, 2));
    if (any_case) {
      if (next == "\u017F") return at + 3;  // The long s folds to "s".
      for (char& c : next) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
      if (next.starts_with(ending)) return at + 1 + ending.size();
    }
    return at;
  }

  /// \s+(?!\S)|\s+ in the white space from `at` to `end`.
  [[nodiscard]] std::size_t spaces(std::size_t at, std::size_t end) const {
    const std::size_t last = character_start(text_, end - 1);
    return end == text_.size() || last == at ? end : last;
  }

  [[nodiscard]] std::size_t gpt2_word(std::size_t at) const {
    if (const std::size_t end = contraction(at, false); end > at) return end;
    const std::size_t body = text_[at] == ' ' ? at + 1 : at;
    const Properties kind = class_at(body);
    return kind == kSpace ? spaces(at, run(at, kSpace)) : run(body, kind);
  }

  [[nodiscard]] std::size_t llama3_word(std::size_t at, int most_digits) const {
    if (const std::size_t end = contraction(at, true); end > at) return end;
    const Properties kind = class_at(at);
    std::size_t end = character(at);
    if (kind == kLetter) return run(end, kLetter);
    if (kind == kNumber) {
      while (--most_digits > 0 && class_at(end) == kNumber) end = character(end);
      return end;
    }
    const Properties second = class_at(end);
    if (second == kLetter && !is_line_end(text_[at])) return run(end, kLetter);
    if (kind == kOther || (text_[at] == ' ' && second == kOther)) {
      end = run(end, kOther);
      while (end < text_.size() && is_line_end(text_[end])) ++end;
      return end;
    }
    end = run(end, kSpace);
    const std::size_t line_end = text_.substr(at, end - at).find_last_of("\r\n");
    return line_end == std::string_view::npos ? spaces(at, end) : at + line_end + 1;
  }

  std::string_view text_;
  const Properties* properties_ = property_table();
};

void split_by_pattern(std::string_view text, Pattern pattern, Words& words) {
  const Scanner scanner(text);
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = scanner.word(at, pattern);
    words.emplace_back(&text[at], end - at);
    at = end;
  }
}

void split_digits(const WordSplitter& splitter, std::string_view text, Words& words) {
  const Scanner scanner(text);
  for (std::size_t at = 0; at < text.size();) {
    std::size_t end = scanner.run(at, 0, kDigit);
    if (end == at) {
      const bool each = splitter.digits == WordSplitter::Digits::kEach;
      end = each ? scanner.character(at) : scanner.run(at, kDigit, kDigit);
    }
    split_by_pattern(text.substr(at, end - at), splitter.pattern, words);
    at = end;
  }
}

void append_marked(std::string_view text, bool prefixed, std::string& out) {
  if (prefixed && !text.starts_with(' ') && !text.starts_with(kSpaceMark)) out += kSpaceMark;
  for (const char byte : text) byte == ' ' ? out += kSpaceMark : out += byte;
}

}  // namespace

void WordSplitter::split(std::string_view text, Place place, std::string& storage,
                         Words& words) const {
  words.clear();
  storage.clear();
  const bool prefixed = (prefix == Prefix::kAlways && place != Place::kContinued) ||
                        (prefix == Prefix::kFirst && place == Place::kStart);
  if (drops_space) {
    // Each word gets a mark, at which it is split again below.
    const Scanner scanner(text);
    for (std::size_t at = 0; (at = scanner.run(at, kSpace)) < text.size();) {
      const std::size_t end = scanner.run(at, 0, kSpace);
      append_marked(text.substr(at, end - at), true, storage);
      at = end;
    }
    text = storage;
  } else if (marks_spaces) {
    append_marked(text, prefixed, storage);
    text = storage;
  } else if (prefixed && !text.starts_with(' ')) {
    text = storage.append(" ").append(text);
  }
  if (digits == Digits::kLeft) {
    split_by_pattern(text, pattern, words);
  } else {
    split_digits(*this, text, words);
  }
}

bool WordSplitter::separates(char32_t left, char32_t right) const {
  if (has(left, kSpace) || left == kSpaceMarkCode) return false;
  switch (pattern) {
    case Pattern::kNone:
      return false;
    case Pattern::kEachMark:
    case Pattern::kMarkRuns:
      return right == kSpaceMarkCode || (marks_spaces && right == ' ') ||
             (drops_space && has(right, kSpace));
    default:
      return right == ' ' || (has(left, kLetter) && !has(right, kLetter)) ||
             (has(left, kNumber) && !has(right, kNumber));
  }
}

std::optional<Pattern> pattern_of(std::string_view regular_expression) {
  for (const auto& [pattern, expression] : kExpressions) {
    if (expression == regular_expression) return pattern;
  }
  return std::nullopt;
}

}  // namespace troupe::data
