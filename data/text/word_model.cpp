#include "data/text/word_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>

#include "core/error.h"
#include "data/text/trie.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

using Ids = std::vector<std::int32_t>;
constexpr std::int32_t kNone = -1;

bool is_banned(const std::vector<bool>* banned, std::int32_t id) {
  return banned != nullptr && (*banned)[id];
}

class Bpe : public WordModel {
 public:
  Bpe(const std::vector<std::string>& tokens, const BpeOptions& options)
      : tokens_(tokens),
        ignore_merges_(options.ignore_merges),
        fuse_unknown_(options.fuse_unknown) {
    ids_.reserve(tokens.size());
    for (std::int32_t id = 0; id < std::ssize(tokens); ++id) {
      const std::string_view token = tokens_[id];
      if (token.empty()) continue;
      ids_[token] = id;
      const Character first = character_at(token, 0);
      if (first.size == token.size()) characters_[first.code] = id;
    }
    merges_.reserve(options.merges.size());
    std::uint32_t rank = 0;
    std::string joined;
    for (const auto& [left, right] : options.merges) {
      joined.assign(left).append(right);
      merges_[pair_of(id_of(left), id_of(right))] = {rank++, id_of(joined)};
    }
    if (options.unknown) unknown_ = id_of(*options.unknown);
    for (int byte = 0; options.byte_fallback && byte < 256; ++byte) {
      bytes_.push_back(id_of(byte_token(byte)));
    }
  }

  void encode(std::string_view word, const std::vector<bool>* banned, Ids& ids) const override {
    if (ignore_merges_) {
      if (const auto whole = ids_.find(word);
          whole != ids_.end() && !is_banned(banned, whole->second)) {
        ids.push_back(whole->second);
        return;
      }
    }
    thread_local std::vector<Symbol> symbols;
    spell(word, symbols);
    merge(symbols, banned);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kNone) ids.push_back(symbol.id);
    }
  }

 private:
  struct Merge {
    std::uint32_t rank = 0;
    std::int32_t id = kNone;
  };
  /// A link in a word's list of tokens. One that was merged into the one before has no id.
  struct Symbol {
    std::int32_t id;
    std::int32_t previous;
    std::int32_t next;
    /// With the next one, if it has an id.
    Merge merge;
  };

  static std::uint64_t pair_of(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32U | low;
  }

  [[nodiscard]] std::int32_t id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    if (found == ids_.end()) throw InputError(fmt::format("its vocab lacks the token {:?}", token));
    return found->second;
  }

  void spell(std::string_view word, std::vector<Symbol>& symbols) const {
    symbols.clear();
    const auto add = [&](std::int32_t id) {
      const auto index = static_cast<std::int32_t>(symbols.size());
      symbols.push_back({id, index - 1, index + 1, {}});
    };
    bool after_unknown = false;
    for (std::size_t at = 0; at < word.size();) {
      const Character next = character_at(word, at);
      const auto known = characters_.find(next.code);
      if (known != characters_.end()) {
        add(known->second);
      } else if (!bytes_.empty()) {
        for (const char byte : word.substr(at, next.size)) add(bytes_[byte & 0xFF]);
      } else if (unknown_ != kNone && !(fuse_unknown_ && after_unknown)) {
        add(unknown_);
      }
      after_unknown = known == characters_.end();
      at += next.size;
    }
  }

  /// Merges the pair of the lowest rank, the leftmost of them first, until there is none.
  void merge(std::vector<Symbol>& symbols, const std::vector<bool>* banned) const {
    const auto end = static_cast<std::int32_t>(symbols.size());
    thread_local std::vector<std::uint64_t> heap;
    const auto offer = [&](std::int32_t at) {
      Symbol& left = symbols[at];
      left.merge = {};
      if (left.next == end) return;
      const auto found = merges_.find(pair_of(left.id, symbols[left.next].id));
      if (found == merges_.end() || is_banned(banned, found->second.id)) return;
      left.merge = found->second;
      heap.push_back(pair_of(left.merge.rank, at));
      std::ranges::push_heap(heap, std::greater());
    };
    heap.clear();
    for (std::int32_t at = 0; at < end; ++at) offer(at);
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater());
      const std::uint64_t best = heap.back();
      heap.pop_back();
      const auto at = static_cast<std::int32_t>(best);
      Symbol& left = symbols[at];
      if (left.id == kNone || left.merge.id == kNone || left.merge.rank != best >> 32U) continue;
      left.id = left.merge.id;
      symbols[left.next].id = kNone;
      left.next = symbols[left.next].next;
      if (left.next != end) symbols[left.next].previous = at;
      if (left.previous >= 0) offer(left.previous);
      offer(at);
    }
  }

  std::vector<std::string> tokens_;
  bool ignore_merges_;
  bool fuse_unknown_;
  std::int32_t unknown_ = kNone;
  Ids bytes_;
  boost::unordered_flat_map<std::string_view, std::int32_t, std::hash<std::string_view>> ids_;
  boost::unordered_flat_map<std::uint64_t, std::int32_t> characters_;
  boost::unordered_flat_map<std::uint64_t, Merge> merges_;
};

class Unigram : public WordModel {
 public:
  Unigram(const std::vector<std::string>& tokens, std::vector<double> scores, std::int32_t unknown)
      : scores_(std::move(scores)), unknown_(unknown) {
    if (unknown >= std::ssize(tokens)) throw InputError("its unk_id is beyond its vocab");
    trie_.reserve(3 * tokens.size());
    for (std::int32_t id = 0; id < std::ssize(tokens); ++id) {
      if (!tokens[id].empty()) trie_.insert(tokens[id], id);
    }
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  void encode(std::string_view word, const std::vector<bool>* banned, Ids& ids) const override {
    thread_local std::vector<Path> best;
    best.assign(word.size() + 1, {});
    for (std::size_t at = 0; at < word.size();) {
      const auto offer = [&](std::size_t size, std::int32_t id, double score) {
        const Path path{best[at].score + score, at, id};
        Path& rival = best[at + size];
        if (rival.id == kNone || path.score > rival.score) rival = path;
      };
      const std::size_t step = character_at(word, at).size;
      bool known = false;
      trie_.for_each_prefix(word.substr(at), [&](std::size_t size, std::int32_t id) {
        if (is_banned(banned, id)) return;
        offer(size, id, scores_[id]);
        known = known || size == step;
      });
      if (!known) offer(step, unknown_, unknown_score_);
      at += step;
    }
    const auto first = std::ssize(ids);
    for (std::size_t end = word.size(); end > 0; end = best[end].last_start) {
      const std::int32_t id = best[end].id;
      if (id != unknown_ || std::ssize(ids) == first || ids.back() != unknown_) ids.push_back(id);
    }
    std::reverse(ids.begin() + first, ids.end());
  }

 private:
  static constexpr double kUnknownPenalty = 10;

  /// The best way to some place in the word, and its last token.
  struct Path {
    double score = 0;
    std::size_t last_start = 0;
    std::int32_t id = kNone;
  };

  Trie trie_;
  std::vector<double> scores_;
  std::int32_t unknown_;
  double unknown_score_ = 0;
};

}  // namespace

std::unique_ptr<WordModel> make_bpe(const std::vector<std::string>& tokens,
                                    const BpeOptions& options) {
  return std::make_unique<Bpe>(tokens, options);
}

std::unique_ptr<WordModel> make_unigram(const std::vector<std::string>& tokens,
                                        std::vector<double> scores, std::int32_t unknown) {
  return std::make_unique<Unigram>(tokens, std::move(scores), unknown);
}

std::string byte_token(std::uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

}  // namespace troupe::data
