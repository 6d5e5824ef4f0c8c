#include "data/text/normalizer.h"

#include <utf8proc.h>

#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <optional>

#include "core/error.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

/// NFKC's longest replacement has 33 bytes.
constexpr std::size_t kMaxReplacementBytes = 256;
/// Each step could otherwise multiply what the one before has made.
constexpr std::size_t kMaxGrowth = 256;

void append_nfc(std::string_view text, std::string& out) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) throw std::bad_alloc();
  out.append(reinterpret_cast<const char*>(bytes), size);
}

/// utf8proc sees only what may change, and no character that is too new for `tokenizers`' NFC.
std::string to_nfc(std::string_view text) {
  const Properties* properties = property_table();
  std::string out;
  std::size_t copied = 0;
  std::size_t base = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    if ((properties[next.code] & kNfcUnstable) == 0) {
      base = (properties[next.code] & kNfcKnown) != 0 ? at : at + next.size;
      at += next.size;
      continue;
    }
    while (at < text.size() && has(character_at(text, at).code, kNfcUnstable)) {
      at += character_at(text, at).size;
    }
    out += text.substr(copied, base - copied);
    append_nfc(text.substr(base, at - base), out);
    copied = at;
  }
  return out += text.substr(copied);
}

/// A size, a double-array trie of that size in darts-clone's layout, and the strings that its
/// values point at, each ended by a zero.
class ReplacementTable {
 public:
  explicit ReplacementTable(std::string_view bytes) {
    const std::size_t trie_size = word(bytes, 0);
    if (trie_size > bytes.size() - 4) damaged();
    units_ = bytes.substr(4, trie_size);
    strings_ = bytes.substr(4 + trie_size);
  }

  /// The replacement for the shortest start of `text` that has one.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view text) const {
    std::uint32_t node = offset(word(units_, 0));
    for (const char byte : text) {
      const auto label = static_cast<std::uint8_t>(byte);
      if (label == 0) break;
      node ^= label;
      const std::uint32_t unit = word(units_, node);
      if ((unit & 0x800000FFU) != label) break;
      node ^= offset(unit);
      if ((unit & 0x100U) != 0) return string_at(word(units_, node) & 0x7FFFFFFFU);
    }
    return std::nullopt;
  }

 private:
  [[noreturn]] static void damaged() {
    throw InputError("the tokenizer's precompiled_charsmap is damaged");
  }
  static std::uint32_t offset(std::uint32_t unit) { return unit >> 10U << ((unit & 0x200U) >> 6U); }
  static std::uint32_t word(std::string_view bytes, std::size_t index) {
    std::uint32_t value = 0;
    if (index >= bytes.size() / sizeof(value)) damaged();
    std::memcpy(&value, &bytes[index * sizeof(value)], sizeof(value));
    return value;
  }
  [[nodiscard]] std::string_view string_at(std::size_t at) const {
    if (at >= strings_.size()) damaged();
    std::string_view text = strings_.substr(at, kMaxReplacementBytes + 1);
    text = text.substr(0, text.find('\0'));
    if (text.size() > kMaxReplacementBytes || valid_utf8_size(text) < text.size()) damaged();
    return text;
  }

  std::string_view units_;
  std::string_view strings_;
};

std::size_t grapheme_size(std::string_view text) {
  if (text.size() > 1 && text[0] != '\r' && static_cast<std::uint8_t>(text[0] | text[1]) < 0x80) {
    return 1;
  }
  const auto stand_in = [](char32_t code) {
    const bool is_mark = has(code, kExtender) && code != U'\u200D';
    return static_cast<utf8proc_int32_t>(is_mark ? U'\u0300' : code);
  };
  utf8proc_int32_t state = 0;
  Character last = character_at(text, 0);
  std::size_t size = last.size;
  while (size < text.size()) {
    const Character next = character_at(text, size);
    if (utf8proc_grapheme_break_stateful(stand_in(last.code), stand_in(next.code), &state)) break;
    last = next;
    size += next.size;
  }
  return size;
}

/// Unlike SentencePiece, which takes the longest match, `tokenizers` replaces a whole grapheme of
/// under six bytes by its shortest match, and goes through any other by character.
/// Stops once it has made more than `most` bytes.
std::string replace_by_table(const ReplacementTable& table, std::string_view text,
                             std::size_t most) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty() && out.size() <= most) {
    const std::string_view grapheme = text.substr(0, grapheme_size(text));
    text.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() < 6 ? table.find(grapheme) : std::nullopt) {
      out += *whole;
    } else if (grapheme.size() == 1) {
      out += grapheme.front();
    } else {
      for (std::size_t at = 0; at < grapheme.size() && out.size() <= most;) {
        const std::string_view one = grapheme.substr(at, character_at(grapheme, at).size);
        out += table.find(one).value_or(one);
        at += one.size();
      }
    }
  }
  return out;
}

std::string replace_spaces(std::string_view text, std::string_view replacement) {
  std::string out;
  for (std::size_t run = 0; (run = text.find("  ")) != std::string_view::npos;) {
    out.append(text.substr(0, run)).append(replacement);
    text.remove_prefix(std::min(text.find_first_not_of(' ', run), text.size()));
  }
  return out += text;
}

std::string apply(const NormalizerStep& step, std::string_view text, bool continued,
                  std::size_t most) {
  using enum NormalizerStep::Kind;
  switch (step.kind) {
    case kNfc:
      return to_nfc(text);
    case kTable:
      return replace_by_table(ReplacementTable(step.from), text, most);
    case kPrepend:
      return (continued || text.empty() ? "" : step.to) + std::string(text);
    case kReplace:
      return boost::replace_all_copy(std::string(text), step.from, step.to);
    case kReplaceSpaces:
      return replace_spaces(text, step.to);
    case kStripLeft:
      return std::string(continued ? text : without_leading_space(text));
    case kStripRight:
      break;
  }
  return std::string(without_trailing_space(text));
}

}  // namespace

std::string normalize(const std::vector<NormalizerStep>& steps, std::string_view text,
                      bool continued) {
  std::string result(text);
  const std::size_t most = kMaxGrowth * (text.size() + 1);
  for (const NormalizerStep& step : steps) {
    result = apply(step, result, continued, most);
    if (result.size() > most) {
      throw InputError("the tokenizer's normalizer makes a text over " +
                       std::to_string(kMaxGrowth) + " times as long");
    }
  }
  return result;
}

}  // namespace troupe::data
