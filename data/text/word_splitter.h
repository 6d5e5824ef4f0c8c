// Pre-tokenization: cutting normalized text into the words that no token reaches across.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::data {

/// What stands for a space in the tokens of SentencePiece and its imitations.
inline constexpr std::string_view kSpaceMark = "\u2581";

struct WordSplitter {
  enum class Pattern : std::uint8_t {
    kNone,
    // The regular expressions that `pattern_of` knows.
    kGpt2,
    kLlama3,
    kQwen2,
    /// Each space mark starts a word.
    kEachMark,
    /// Each run of space marks starts a word.
    kMarkRuns
  };
  enum class Digits : std::uint8_t { kLeft, kRuns, kEach };
  enum class Prefix : std::uint8_t { kNever, kFirst, kAlways };

  // The steps, in their order.

  /// Splits at white space, and drops it.
  bool drops_space = false;
  Digits digits = Digits::kLeft;
  /// Spaces become space marks.
  bool marks_spaces = false;
  /// When a space, or its mark, is put before a text that does not start with one.
  Prefix prefix = Prefix::kNever;
  Pattern pattern = Pattern::kNone;

  /// Where the text stands: at the very start, after an added token, or after a cut.
  enum class Place : std::uint8_t { kStart, kLater, kContinued };

  /// Fills `words` with views of `text` or `storage`.
  void split(std::string_view text, Place place, std::string& storage,
             std::vector<std::string_view>& words) const;

  /// Whether these two characters are in different words in any text, and the words on each side
  /// do not depend on the other side.
  [[nodiscard]] bool separates(char32_t left, char32_t right) const;
};

/// Nothing for an expression that is not implemented.
std::optional<WordSplitter::Pattern> pattern_of(std::string_view regular_expression);

}  // namespace troupe::data
