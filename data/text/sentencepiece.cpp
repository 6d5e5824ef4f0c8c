// Reads a SentencePiece model into the rules of the tokenizer.json that is published for it.
//
// SentencePiece's own library is not linked. Its ids differ from those of `tokenizers` in corners,
// and Debian's build exports a second protobuf, which cannot share a process with the system's.
#include <fmt/format.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "core/error.h"
#include "data/text/tokenizer_rules.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

using google::protobuf::UnknownField;

constexpr int kT5ExtraIds = 100;
constexpr int kMaxExtraIds = 1 << 16;
constexpr std::size_t kMaxAddedTokens = 1 << 14;
/// Of the tokens that all merges make. A piece may be made in as many ways as it has bytes.
constexpr std::size_t kMaxMergedMib = 64;

// The numbers of sentencepiece_model.proto.
enum ModelField : std::uint8_t { kPieces = 1, kTrainer = 2, kNormalizer = 3, kDenormalizer = 5 };
enum PieceField : std::uint8_t { kText = 1, kScore = 2, kType = 3 };
enum PieceType : std::uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused };
enum TrainerField : std::uint8_t {
  kModelType = 3,
  kSpaceAsSuffix = 24,
  kByteFallback = 35,
  kBosId = 41,
  kEosId = 42,
  kPadId = 43
};
enum ModelType : std::uint8_t { kUnigram = 1, kBpe = 2 };
enum NormalizerField : std::uint8_t {
  kCharsmap = 2,
  kDummyPrefix,
  kRemoveExtraSpace,
  kEscapeSpace
};

[[noreturn]] void refuse() {
  throw InputError("it is neither a tokenizer.json nor a whole SentencePiece model");
}

/// A protobuf message whose fields go by their numbers.
class Message {
 public:
  explicit Message(std::string_view bytes) {
    if (!fields_.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) refuse();
  }

  [[nodiscard]] std::vector<std::string_view> strings(int number) const {
    std::vector<std::string_view> values;
    for (int i = 0; i < fields_.field_count(); ++i) {
      const UnknownField& field = fields_.field(i);
      if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
        values.emplace_back(field.length_delimited());
      }
    }
    return values;
  }

  [[nodiscard]] std::string_view string(int number) const {
    const std::vector<std::string_view> values = strings(number);
    return values.empty() ? "" : values.back();
  }

  /// A whole number, or a float's bits.
  [[nodiscard]] std::int32_t word(int number, std::int32_t absent) const {
    std::uint64_t value = absent;
    for (int i = 0; i < fields_.field_count(); ++i) {
      const UnknownField& field = fields_.field(i);
      if (field.number() != number) continue;
      if (field.type() == UnknownField::TYPE_VARINT) value = field.varint();
      if (field.type() == UnknownField::TYPE_FIXED32) value = field.fixed32();
    }
    return static_cast<std::int32_t>(value);
  }

 private:
  google::protobuf::UnknownFieldSet fields_;
};

struct Piece {
  double score = 0;
  int type = kControl;
};

void add_piece(std::string_view text, const Piece& piece, std::vector<Piece>& pieces,
               TokenizerRules& rules) {
  if (text.empty() || text.size() > kMaxPieceBytes || valid_utf8_size(text) < text.size()) refuse();
  if (piece.type == kUnused) unsupported("the unused piece", text);
  if (piece.type == kUnknown || piece.type == kControl || piece.type == kUserDefined) {
    rules.added.push_back({.text = std::string(text),
                           .id = static_cast<std::int32_t>(pieces.size()),
                           .special = piece.type != kUserDefined});
  }
  rules.tokens.emplace_back(text);
  pieces.push_back(piece);
}

void read_normalizer(const Message& spec, bool is_bpe, TokenizerRules& rules) {
  using enum NormalizerStep::Kind;
  const std::string table(spec.string(kCharsmap));
  const bool prefixed = spec.word(kDummyPrefix, 1) != 0;
  if (spec.word(kEscapeSpace, 1) == 0) unsupported("SentencePiece without escape_whitespaces");
  if (!table.empty()) rules.normalizer.push_back({kTable, table});
  rules.strips_first_space = prefixed;
  if (spec.word(kRemoveExtraSpace, 1) != 0) {
    if (table.empty() || !prefixed) {
      unsupported("remove_extra_whitespaces without a normalization rule and add_dummy_prefix");
    }
    rules.splitter = {.drops_space = true,
                      .marks_spaces = true,
                      .prefix = WordSplitter::Prefix::kAlways,
                      .pattern = WordSplitter::Pattern::kEachMark};
    return;
  }
  if (!is_bpe) unsupported("a unigram model without remove_extra_whitespaces");
  if (prefixed) rules.normalizer.push_back({kPrepend, "", std::string(kSpaceMark)});
  rules.normalizer.push_back({kReplace, " ", std::string(kSpaceMark)});
}

/// SentencePiece joins any two pieces that make a third, the one with the best score first.
BpeOptions merges_of(const std::vector<Piece>& pieces, const std::vector<std::string>& tokens) {
  std::vector<std::size_t> order;
  std::unordered_set<std::string_view> normal;
  for (std::size_t id = 0; id < pieces.size(); ++id) {
    if (pieces[id].type != kNormal) continue;
    order.push_back(id);
    normal.insert(tokens[id]);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t id) { return pieces[id].score; });
  BpeOptions options{.fuse_unknown = true};
  std::size_t merged_bytes = 0;
  for (const std::size_t id : order) {
    const std::string_view token = tokens[id];
    for (std::size_t cut = token.size() - 1; cut > 0; --cut) {
      if (normal.contains(token.substr(0, cut)) && normal.contains(token.substr(cut))) {
        options.merges.emplace_back(token.substr(0, cut), token.substr(cut));
        merged_bytes += token.size();
      }
    }
    if (merged_bytes > kMaxMergedMib << 20U) {
      throw InputError(fmt::format("its merges are over the limit of {} MiB", kMaxMergedMib));
    }
  }
  return options;
}

void read_model(const Message& trainer, const std::vector<Piece>& pieces, TokenizerRules& rules) {
  const auto unknown = std::ranges::find(pieces, int{kUnknown}, &Piece::type) - pieces.begin();
  if (unknown == std::ssize(pieces)) refuse();
  const bool byte_fallback = trainer.word(kByteFallback, 0) != 0;
  if (trainer.word(kModelType, kUnigram) == kBpe) {
    BpeOptions options = merges_of(pieces, rules.tokens);
    options.byte_fallback = byte_fallback;
    options.unknown = rules.tokens[unknown];
    use_bpe(options, rules);
    return;
  }
  if (byte_fallback) unsupported("Unigram with byte_fallback");
  std::vector<double> scores;
  scores.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    scores.push_back(score_as_read(piece.score, fmt::to_string(piece.score)));
  }
  use_unigram(std::move(scores), static_cast<std::int32_t>(unknown), rules);
}

/// A later entry for an id replaces an earlier one.
void add_token(AddedToken token, std::size_t count, TokenizerRules& rules) {
  make_room_for(token.id, count, rules);
  rules.tokens[token.id] = token.text;
  std::erase_if(rules.added, [&](const AddedToken& other) { return other.id == token.id; });
  rules.added.push_back(std::move(token));
}

}  // namespace

TokenizerRules read_sentencepiece(std::string_view contents, const Json& config,
                                  const Json& added) {
  const Message model(contents);
  // A file that was cut between two pieces still parses, but lacks what follows them.
  if (model.strings(kTrainer).empty() || model.strings(kNormalizer).empty()) refuse();
  const Message trainer(model.string(kTrainer));
  const int type = trainer.word(kModelType, kUnigram);
  if (type != kUnigram && type != kBpe) unsupported("SentencePiece's word or character model");
  if (trainer.word(kSpaceAsSuffix, 0) != 0) unsupported("treat_whitespace_as_suffix");
  if (!Message(model.string(kDenormalizer)).string(kCharsmap).empty())
    unsupported("a denormalizer");

  TokenizerRules rules;
  std::vector<Piece> pieces;
  for (const std::string_view bytes : model.strings(kPieces)) {
    const Message piece(bytes);
    const auto score = std::bit_cast<float>(piece.word(kScore, 0));
    if (!std::isfinite(score)) refuse();
    add_piece(piece.string(kText), {score, piece.word(kType, kNormal)}, pieces, rules);
  }
  const std::int32_t first = trainer.word(kBosId, 1);
  const std::int32_t last = trainer.word(kEosId, 2);
  if (std::max(first, last) >= std::ssize(pieces)) refuse();

  const bool like_t5 =
      first < 0 && trainer.word(kPadId, -1) == 0 && last == 1 &&
      std::ranges::none_of(
          rules.tokens, [](const std::string& token) { return token.ends_with("<extra_id_0>"); });
  int extra_ids = like_t5 ? kT5ExtraIds : 0;
  if (!config["extra_ids"].is_null()) extra_ids = config["extra_ids"].id();
  if (extra_ids > kMaxExtraIds)
    throw InputError(fmt::format("{} extra_ids are too many", extra_ids));
  // They count down, so <extra_id_0> is the last token.
  while (extra_ids-- > 0) add_piece(fmt::format("<extra_id_{}>", extra_ids), {}, pieces, rules);

  read_normalizer(Message(model.string(kNormalizer)), type == kBpe, rules);
  read_model(trainer, pieces, rules);

  const std::vector<Json>& described = config["added_tokens_decoder"].items;
  if (std::max(added.items.size(), described.size()) > kMaxAddedTokens) {
    throw InputError(fmt::format("it has more than {} added tokens", kMaxAddedTokens));
  }
  const std::size_t count = pieces.size() + added.items.size() + described.size();
  for (const Json& entry : added.items) {
    if (std::ranges::count(rules.added, entry.key, &AddedToken::text) > 0) continue;
    add_token({.text = entry.key, .id = entry.id()}, count, rules);
  }
  for (const Json& entry : described) {
    AddedToken token = read_added_token(entry);
    token.id = Json::parse(entry.key).id();
    add_token(std::move(token), count, rules);
  }
  if (first >= 0 && config["add_bos_token"].flag(true)) rules.prefix = {first};
  if (last >= 0 && config["add_eos_token"].flag(first < 0)) rules.suffix = {last};
  return rules;
}

}  // namespace troupe::data
