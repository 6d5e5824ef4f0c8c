#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "data/text/tokenizer.h"
#include "data/text/tokenizer_rules.h"
#include "data/text/trie.h"

namespace troupe::data {

/// Runs a text through a tokenizer's stages: added tokens, normalizer, splitter and model.
/// Any number of threads may use one at a time.
class Encoder {
 public:
  static constexpr std::size_t kMaxAddedTokenBytes = 1024;

  /// `rules` must outlive this. Throws InputError for an added token that is empty or too long.
  explicit Encoder(const TokenizerRules& rules);
  ~Encoder();

  /// `text` must be valid UTF-8. Does not frame it.
  void encode(std::string_view text, const EncodeOptions& options, TokenIds& ids) const;

  /// See Tokenizer::find_cut. `text` may hold any bytes.
  [[nodiscard]] bool can_cut(std::string_view text, std::size_t at) const;
  [[nodiscard]] std::size_t cut_margin() const { return cut_margin_; }

 private:
  struct Workspace;

  /// Appends the ids of the added tokens in `text`, and calls `between` for the rest.
  template <class Between>
  void split_at_added(const Trie& added, std::string_view text, WordSplitter::Place place,
                      bool plain, TokenIds& ids, Between between) const;
  void encode_words(std::string_view text, WordSplitter::Place place, Workspace& workspace,
                    TokenIds& ids) const;
  void encode_word(std::string_view word, Workspace& workspace, TokenIds& ids) const;

  const TokenizerRules& rules_;
  /// Indices into `rules_.added`, of those that are matched before and after normalizing.
  Trie raw_added_;
  Trie normalized_added_;
  std::size_t cut_margin_ = 16;
  std::array<std::string, 256> alphabet_;

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace troupe::data
