// The last stage of a tokenizer, which turns one word into tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::data {

/// Any number of threads may use one at a time.
class WordModel {
 public:
  virtual ~WordModel() = default;
  /// Appends the ids of `word`, which is valid UTF-8. `banned`, by id, may mark special tokens
  /// that the vocabulary would otherwise find in the word.
  virtual void encode(std::string_view word, const std::vector<bool>* banned,
                      std::vector<std::int32_t>& ids) const = 0;
};

struct BpeOptions {
  /// Pairs of tokens, the first to merge first.
  std::vector<std::pair<std::string_view, std::string_view>> merges;
  /// A word that is a token is taken whole.
  bool ignore_merges = false;
  /// A character with no token becomes tokens such as <0xE2>, else `unknown`, else nothing.
  bool byte_fallback = false;
  std::optional<std::string> unknown;
  /// Several unknown characters in a row become one token.
  bool fuse_unknown = false;
};

// `tokens` is indexed by id, and is empty where an id is unused. Both throw InputError.

std::unique_ptr<WordModel> make_bpe(const std::vector<std::string>& tokens,
                                    const BpeOptions& options);
/// Picks the tokens with the best sum of scores.
std::unique_ptr<WordModel> make_unigram(const std::vector<std::string>& tokens,
                                        std::vector<double> scores, std::int32_t unknown);

/// As in "<0x0A>".
std::string byte_token(std::uint8_t byte);

}  // namespace troupe::data
