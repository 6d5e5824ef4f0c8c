#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::data {

/// One rewriting of a text before it is split into words.
struct NormalizerStep {
  enum class Kind : std::uint8_t {
    kNfc,
    /// SentencePiece's compiled table of replacements, which `from` holds.
    kTable,
    /// Puts `to` before a text that is not empty.
    kPrepend,
    /// Each `from` becomes `to`.
    kReplace,
    /// Each run of two or more spaces becomes `to`.
    kReplaceSpaces,
    kStripLeft,
    kStripRight
  };

  Kind kind = Kind::kNfc;
  std::string from;
  std::string to;
};

/// `text` must be valid UTF-8. If it is `continued`, its start is not the start of the whole text.
/// Throws InputError for a damaged table, or a text that grows past all reason.
std::string normalize(const std::vector<NormalizerStep>& steps, std::string_view text,
                      bool continued);

}  // namespace troupe::data
