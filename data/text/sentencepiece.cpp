// A SentencePiece model, run by its own library, with the tokens that transformers adds to it.
#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <algorithm>

#include "core/error.h"
#include "data/text/tokenizer_rules.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

constexpr int kT5ExtraIds = 100;
constexpr int kMaxExtraIds = 1 << 16;

class SentencePiece : public WordModel {
 public:
  explicit SentencePiece(std::string_view contents) {
    if (!processor_.LoadFromSerializedProto(contents).ok()) {
      throw InputError("it is neither a tokenizer.json nor a whole SentencePiece model");
    }
  }

  void encode(std::string_view word, std::vector<std::int32_t>& ids) const override {
    std::vector<int> pieces;
    const auto status = processor_.Encode(word, &pieces);
    if (!status.ok()) throw InputError(fmt::format("SentencePiece: {}", status.ToString()));
    ids.insert(ids.end(), pieces.begin(), pieces.end());
  }

  [[nodiscard]] const sentencepiece::SentencePieceProcessor& processor() const {
    return processor_;
  }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

/// A later entry for an id replaces an earlier one.
void add(AddedToken token, TokenizerRules& rules) {
  if (token.id >= std::ssize(rules.tokens)) rules.tokens.resize(token.id + 1);
  rules.tokens[token.id] = token.text;
  std::erase_if(rules.added, [&](const AddedToken& other) { return other.id == token.id; });
  rules.added.push_back(std::move(token));
}

/// They count down: <extra_id_0> is the last token.
void add_extra_ids(int count, TokenizerRules& rules) {
  if (count > kMaxExtraIds) throw InputError(fmt::format("{} extra_ids are too many", count));
  for (int i = count - 1; i >= 0; --i) {
    const auto id = static_cast<std::int32_t>(rules.tokens.size());
    rules.tokens.push_back(fmt::format("<extra_id_{}>", i));
    rules.added.push_back({.text = rules.tokens.back(), .id = id, .special = true});
  }
}

}  // namespace

TokenizerRules read_sentencepiece(std::string_view contents, const Json& config,
                                  const Json& added) {
  auto model = std::make_unique<SentencePiece>(contents);
  const auto& pieces = model->processor();
  TokenizerRules rules{.strips_first_space = true};
  rules.model_digest.add(contents);
  for (int id = 0; id < pieces.GetPieceSize(); ++id) {
    const std::string& piece = rules.tokens.emplace_back(pieces.IdToPiece(id));
    if (valid_utf8_size(piece) < piece.size()) throw InputError("a piece of it is not UTF-8");
    rules.byte_fallback = rules.byte_fallback || pieces.IsByte(id);
    if (pieces.IsControl(id) || pieces.IsUnknown(id)) {
      rules.added.push_back({.text = piece, .id = id, .special = true});
    }
  }

  // The library gets one word at a time, as in `tokenizers`. It sums scores as floats, so over a
  // long text its choices would depend on where the text starts.
  rules.splitter.pattern = WordSplitter::Pattern::kSpaces;
  if (std::ranges::any_of(rules.tokens, has_inner_space_mark)) {
    throw InputError("SentencePiece without split_by_whitespace is not implemented");
  }
  const std::vector<std::string> sample = pieces.EncodeAsPieces("a");
  if (sample.empty() || !sample.front().starts_with(kSpaceMark)) {
    throw InputError("SentencePiece without add_dummy_prefix is not implemented");
  }

  const bool like_t5 = pieces.bos_id() < 0 && pieces.pad_id() == 0 && pieces.eos_id() == 1;
  const Json& extra_ids = config["extra_ids"];
  add_extra_ids(!extra_ids.is_null() ? extra_ids.id() : like_t5 ? kT5ExtraIds : 0, rules);
  for (const Json& entry : added.items) add({.text = entry.key, .id = entry.id()}, rules);
  for (const Json& entry : config["added_tokens_decoder"].items) {
    AddedToken token = read_added_token(entry);
    token.id = Json::parse(entry.key).id();
    add(std::move(token), rules);
  }
  if (pieces.bos_id() >= 0 && config["add_bos_token"].flag(true)) rules.prefix = {pieces.bos_id()};
  if (pieces.eos_id() >= 0 && config["add_eos_token"].flag(pieces.bos_id() < 0)) {
    rules.suffix = {pieces.eos_id()};
  }
  rules.model = std::move(model);
  return rules;
}

}  // namespace troupe::data
