#include "data/text/tokenizer_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "core/error.h"

namespace troupe::data {
namespace {

bool has_inner_space_mark(std::string_view token) {
  while (token.starts_with(kSpaceMark)) token.remove_prefix(kSpaceMark.size());
  return token.find(kSpaceMark) != std::string_view::npos;
}

}  // namespace

const std::array<char32_t, 256>& byte_alphabet() {
  static constexpr std::array<char32_t, 256> kAlphabet = [] {
    std::array<char32_t, 256> alphabet{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      alphabet[byte] = printable ? byte : spare++;
    }
    return alphabet;
  }();
  return kAlphabet;
}

void unsupported(std::string_view what, std::string_view value) {
  throw InputError(fmt::format("{}{} is not implemented", what,
                               value.empty() ? "" : fmt::format(" {:?}", value)));
}

void make_room_for(std::int32_t id, std::size_t count, TokenizerRules& rules) {
  constexpr std::size_t kMaxUnusedIds = 1 << 16;
  const auto size = static_cast<std::size_t>(id) + 1;
  if (size > count + kMaxUnusedIds) {
    throw InputError(fmt::format("its id {} leaves more than {} ids unused", id, kMaxUnusedIds));
  }
  if (size > rules.tokens.size()) rules.tokens.resize(size);
}

AddedToken read_added_token(const Json& entry) {
  const std::string& text = entry["content"].string();
  if (entry["single_word"].flag()) unsupported("single_word on the added token", text);
  return {.text = text,
          .special = entry["special"].flag(),
          .normalized = entry["normalized"].flag(),
          .strips_left = entry["lstrip"].flag(),
          .strips_right = entry["rstrip"].flag()};
}

double score_as_read(double value, std::string digits) {
  const std::size_t point = digits.find('.');
  if (point == std::string::npos) return value;
  const std::size_t decimals = digits.erase(point, 1).size() - point;
  std::int64_t whole = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), whole);
  if (error != std::errc() || *end != '\0') return value;
  return static_cast<double>(whole) / std::pow(10.0, static_cast<double>(decimals));
}

void use_unigram(std::vector<double> scores, std::int32_t unknown, TokenizerRules& rules) {
  // As floats, they survive being loaded and saved again.
  for (const double score : scores) {
    rules.model_digest.add(std::bit_cast<std::int32_t>(static_cast<float>(score)));
  }
  rules.model_digest.add(unknown);
  rules.model = make_unigram(rules.tokens, std::move(scores), unknown);
}

void use_bpe(const BpeOptions& options, TokenizerRules& rules) {
  for (const auto& [left, right] : options.merges) rules.model_digest.add(left).add(right);
  rules.model_digest.add(fmt::format("{} {} {} {}", options.ignore_merges, options.byte_fallback,
                                     options.fuse_unknown, options.unknown.value_or("")));
  rules.model = make_bpe(rules.tokens, options);
  rules.byte_fallback = options.byte_fallback;

  if (options.ignore_merges) return;
  rules.joins_nothing = options.merges.empty() && !options.fuse_unknown;
  if (rules.byte_level) return;
  // Llama 2 takes a whole text as one word, but its merges stay within words and lines.
  bool joins_words = std::ranges::count(rules.tokens, kSpaceMark) == 0;
  bool joins_lines = !options.byte_fallback;
  for (const auto& [left, right] : options.merges) {
    const std::string token = std::string(left).append(right);
    joins_words = joins_words || has_inner_space_mark(token);
    joins_lines = joins_lines || token.find('\n') != std::string::npos ||
                  token.find(byte_token('\n')) != std::string::npos;
  }
  WordSplitter::Pattern& pattern = rules.splitter.pattern;
  if (pattern == WordSplitter::Pattern::kNone && !joins_words) {
    pattern = WordSplitter::Pattern::kMarkRuns;
  }
  rules.keeps_newlines_apart = !joins_lines;
}

}  // namespace troupe::data
