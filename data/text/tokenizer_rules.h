// What a tokenizer's main file says, whichever kind of file it is.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_tree.h"
#include "data/text/digest.h"
#include "data/text/normalizer.h"
#include "data/text/word_model.h"
#include "data/text/word_splitter.h"

namespace troupe::data {

/// A token that is matched whole before the text is split into words.
struct AddedToken {
  std::string text;
  std::int32_t id = 0;
  bool special = false;
  /// It is looked for after the normalizer has run.
  bool normalized = false;
  /// It swallows the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
};

struct TokenizerRules {
  std::vector<AddedToken> added;
  std::vector<NormalizerStep> normalizer;
  WordSplitter splitter;
  /// The model sees each byte of a word as its character in `byte_alphabet`.
  bool byte_level = false;
  std::unique_ptr<WordModel> model;
  /// The model joins no two characters, or at least nothing to a newline.
  bool joins_nothing = false;
  bool keeps_newlines_apart = false;
  std::vector<std::int32_t> prefix;
  std::vector<std::int32_t> suffix;

  /// By id, added ones included, as the file spells them.
  std::vector<std::string> tokens;
  /// By id.
  std::vector<bool> is_special;
  /// When decoding, tokens such as <0x0A> stand for bytes.
  bool byte_fallback = false;
  /// When decoding, the first token loses its leading space.
  bool strips_first_space = false;

  /// Of whatever decides the ids and is hidden in `model`.
  Digest model_digest;
};

/// The printable characters that byte-level vocabularies use for the 256 bytes.
const std::array<char32_t, 256>& byte_alphabet();

// Both throw InputError that names what is broken or not implemented.

TokenizerRules read_tokenizer_json(std::string_view contents);
/// `config` is tokenizer_config.json and `added` is added_tokens.json, or null.
TokenizerRules read_sentencepiece(std::string_view contents, const Json& config, const Json& added);

// What the two readers share.

/// Throws InputError that reads: `what` "`value`" is not implemented.
[[noreturn]] void unsupported(std::string_view what, std::string_view value = {});

/// The longest token that a text is searched for at each of its places.
inline constexpr std::size_t kMaxPieceBytes = 2048;

/// Makes `rules.tokens` long enough for `id`, which a file of `count` tokens names. Throws
/// InputError if that leaves so many ids unused that their tables would dwarf the file.
void make_room_for(std::int32_t id, std::size_t count, TokenizerRules& rules);

/// Reads the entry of an added token, apart from its id.
AddedToken read_added_token(const Json& entry);

/// What `tokenizers` makes of a score that is written as `digits`. It divides them by a power of
/// ten, which is often one bit off, and that bit decides between splits that would otherwise tie.
double score_as_read(double value, std::string digits);

// These make the model from `rules.tokens`, once the splitter is set.

void use_unigram(std::vector<double> scores, std::int32_t unknown, TokenizerRules& rules);
void use_bpe(const BpeOptions& options, TokenizerRules& rules);

}  // namespace troupe::data
