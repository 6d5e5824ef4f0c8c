#include "data/text/encoder.h"

#include <cstring>

#include "core/error.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

using Place = WordSplitter::Place;

/// A short word and its tokens, in one cache line.
struct alignas(64) CachedWord {
  std::uint8_t size = 0;
  std::uint8_t count = 0;
  bool plain = false;
  std::array<char, 25> text{};
  std::array<std::int32_t, 9> ids{};
};

constexpr unsigned kCacheBits = 16;

/// It reads the word's two ends, which tell most words apart.
std::size_t slot_of(std::string_view word) {
  const auto four_at = [&](std::size_t at) {
    std::uint32_t bytes = 0;
    std::memcpy(&bytes, &word[at], sizeof(bytes));
    return std::uint64_t{bytes};
  };
  const auto one_at = [&](std::size_t at) { return std::uint64_t{word[at] & 0xFFU}; };
  constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15U;
  const std::size_t size = word.size();
  const std::uint64_t bits =
      size < 4 ? one_at(0) << 24U | one_at(size / 2) << 16U | one_at(size - 1) << 8U
               : (four_at(0) << 32U | four_at(size - 4)) * kMixer + four_at(size / 2 - 2);
  return (bits ^ bits >> 29U ^ size) * kMixer >> (64 - kCacheBits);
}

/// Whether a string of `added` lies across `at`, or starts or ends there.
bool touches(const Trie& added, std::string_view text, std::size_t at) {
  bool found = false;
  for (std::size_t start = 0; start <= at && !added.empty(); ++start) {
    added.for_each_prefix(text.substr(start), [&](std::size_t size, std::int32_t /*index*/) {
      found = found || start + size >= at;
    });
  }
  return found;
}

char32_t last_character(std::string_view text) {
  return character_at(text, character_start(text, text.size() - 1)).code;
}

}  // namespace

struct Encoder::Workspace {
  /// A new word takes the slot of an old one, so the size is fixed.
  std::vector<CachedWord> cache{std::size_t{1} << kCacheBits};
  std::vector<std::string_view> words;
  std::string marked;
  std::string spelled;
  bool plain = false;
};

Encoder::Encoder(const TokenizerRules& rules) : rules_(rules) {
  for (std::int32_t index = 0; index < std::ssize(rules.added); ++index) {
    const AddedToken& token = rules.added[index];
    const std::string text =
        token.normalized ? normalize(rules.normalizer, token.text, false) : token.text;
    if (text.empty() || text.size() > kMaxAddedTokenBytes) {
      throw InputError(fmt::format("its added token {} is empty or longer than {} bytes", token.id,
                                   kMaxAddedTokenBytes));
    }
    (token.normalized ? normalized_added_ : raw_added_).insert(text, index);
    // A normalizer may make one byte of four.
    cut_margin_ = std::max(cut_margin_, 4 * text.size() + 8);
  }
  for (std::size_t byte = 0; byte < alphabet_.size(); ++byte) {
    append_character(byte_alphabet()[byte], alphabet_[byte]);
  }
}

Encoder::~Encoder() = default;

template <class Between>
void Encoder::split_at_added(const Trie& added, std::string_view text, Place place, bool plain,
                             TokenIds& ids, Between between) const {
  std::size_t done = 0;
  for (std::size_t at = added.empty() ? text.size() : 0; at < text.size(); ++at) {
    if (!added.has_start(text[at])) continue;
    const AddedToken* token = nullptr;
    std::size_t end = 0;
    added.for_each_prefix(text.substr(at), [&](std::size_t size, std::int32_t index) {
      token = &rules_.added[index];
      end = at + size;
    });
    if (token == nullptr) continue;
    if (!plain || !token->special) {
      std::string_view before = text.substr(done, std::max(at, done) - done);
      if (token->strips_left) before = without_trailing_space(before);
      if (!before.empty()) between(before, place);
      ids.push_back(token->id);
      place = Place::kLater;
      done =
          token->strips_right ? text.size() - without_leading_space(text.substr(end)).size() : end;
    }
    at = end - 1;
  }
  if (done < text.size()) between(text.substr(done), place);
}

void Encoder::encode(std::string_view text, const EncodeOptions& options, TokenIds& ids) const {
  std::unique_ptr<Workspace> workspace;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>();
  workspace->plain = options.plain;

  const auto encode_normalized = [&](std::string_view part, Place place) {
    encode_words(part, place, *workspace, ids);
  };
  const auto encode_raw = [&](std::string_view part, Place place) {
    std::string normalized;
    if (!rules_.normalizer.empty()) {
      part = normalized = normalize(rules_.normalizer, part, place == Place::kContinued);
    }
    split_at_added(normalized_added_, part, place, options.plain, ids, encode_normalized);
  };
  split_at_added(raw_added_, text, options.continued ? Place::kContinued : Place::kStart,
                 options.plain, ids, encode_raw);

  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
}

void Encoder::encode_words(std::string_view text, Place place, Workspace& workspace,
                           TokenIds& ids) const {
  constexpr std::size_t kLookAhead = 8;
  const std::vector<std::string_view>& words = workspace.words;
  rules_.splitter.split(text, place, workspace.marked, workspace.words);
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i + kLookAhead < words.size()) {
      __builtin_prefetch(&workspace.cache[slot_of(words[i + kLookAhead])]);
    }
    const std::string_view word = words[i];
    if (word.empty()) continue;
    CachedWord& cached = workspace.cache[slot_of(word)];
    if (std::string_view(cached.text.data(), cached.size) == word &&
        cached.plain == workspace.plain) {
      for (std::size_t k = 0; k < cached.count; ++k) ids.push_back(cached.ids[k]);
      continue;
    }
    const std::size_t first = ids.size();
    encode_word(word, workspace, ids);
    const auto made = std::span(ids).subspan(first);
    if (word.size() > cached.text.size() || made.size() > cached.ids.size()) continue;
    cached.size = word.copy(cached.text.data(), word.size());
    cached.count = made.size();
    cached.plain = workspace.plain;
    std::ranges::copy(made, cached.ids.begin());
  }
}

void Encoder::encode_word(std::string_view word, Workspace& workspace, TokenIds& ids) const {
  if (rules_.byte_level) {
    workspace.spelled.clear();
    for (const char byte : word) workspace.spelled += alphabet_[byte & 0xFF];
    word = workspace.spelled;
  }
  rules_.model->encode(word, workspace.plain ? &rules_.is_special : nullptr, ids);
}

bool Encoder::can_cut(std::string_view text, std::size_t at) const {
  if (is_continuation(text[at])) return false;
  const auto is_boundary = [&](char32_t left, char32_t right) {
    return rules_.joins_nothing || rules_.splitter.separates(left, right) ||
           (rules_.keeps_newlines_apart && right == '\n' && !has(left, kSpace));
  };

  // A quick look at the two characters, which spares most places the rest.
  std::size_t start = at - 1;
  while (start > at - 4 && is_continuation(text[start])) --start;
  if (valid_utf8_size(text.substr(start, 8)) <= at - start) return false;
  const char32_t left = character_at(text, start).code;
  const char32_t right = character_at(text, at).code;
  if (!is_boundary(left, right) && (has(left, kSpace) || !has(right, kSpace))) return false;
  if (has(left, kNfcUnstable) || has(right, kNfcUnstable)) return false;

  start = at - cut_margin_;
  while (start < at && is_continuation(text[start])) ++start;
  std::string_view window = text.substr(start, at - start + cut_margin_);
  window = window.substr(0, valid_utf8_size(window));
  at -= start;
  if (window.size() <= at || touches(raw_added_, window, at)) return false;

  const std::string before = normalize(rules_.normalizer, window.substr(0, at), true);
  const std::string after = normalize(rules_.normalizer, window.substr(at), true);
  const std::string whole = before + after;
  return !before.empty() && !after.empty() && whole == normalize(rules_.normalizer, window, true) &&
         is_boundary(last_character(before), character_at(after, 0).code) &&
         !touches(normalized_added_, whole, before.size());
}

}  // namespace troupe::data
