// Reads Hugging Face's tokenizer.json. Its `truncation` and `padding` are left over from the last
// call before it was saved; transformers overrides them on every call, and they are not read.
#include <fmt/format.h>

#include <algorithm>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <unordered_map>

#include "core/error.h"
#include "data/text/tokenizer_rules.h"

namespace troupe::data {
namespace {

using Pattern = WordSplitter::Pattern;
using Prefix = WordSplitter::Prefix;

/// Each step may make a text several times longer.
constexpr std::size_t kMaxNormalizerSteps = 8;
constexpr std::size_t kMaxReplacementBytes = 3;
/// What a post-processor may put around each text.
constexpr std::size_t kMaxFrameTokens = 64;

const std::string& type_of(const Json& step) { return step["type"].text; }

/// The steps of a stage, with sequences spelled out.
void flatten(const Json& stage, std::string_view list, std::vector<const Json*>& steps) {
  if (type_of(stage) == "Sequence") {
    for (const Json& step : stage[list].items) flatten(step, list, steps);
  } else if (!stage.is_null()) {
    steps.push_back(&stage);
  }
}

std::vector<const Json*> steps_of(const Json& stage, std::string_view list) {
  std::vector<const Json*> steps;
  flatten(stage, list, steps);
  return steps;
}

std::string from_base64(const std::string& text) {
  namespace iterators = boost::archive::iterators;
  using Bytes = iterators::transform_width<iterators::binary_from_base64<const char*>, 8, 6>;
  try {
    if (text.size() % 4 == 0) {
      // The decoder takes padding for zeros.
      const std::string bytes{Bytes(text.c_str()), Bytes(text.c_str() + text.size())};
      return bytes.substr(0, bytes.size() - std::ranges::count(text, '='));
    }
  } catch (const iterators::dataflow_exception&) {  // NOLINT(bugprone-empty-catch): as below
  }
  throw InputError("its precompiled_charsmap is not base64");
}

const std::string& replacement(const Json& text) {
  if (text.string().size() > kMaxReplacementBytes)
    unsupported("a normalizer that inserts", text.text);
  return text.text;
}

void read_normalizer(const Json& step, std::vector<NormalizerStep>& steps) {
  using enum NormalizerStep::Kind;
  const std::string& type = type_of(step);
  const Json& pattern = step["pattern"];
  if (type == "NFC") {
    steps.push_back({kNfc});
  } else if (type == "Precompiled") {
    steps.push_back({kTable, from_base64(step["precompiled_charsmap"].string())});
  } else if (type == "Prepend") {
    steps.push_back({kPrepend, "", replacement(step["prepend"])});
  } else if (type == "Replace" && pattern["String"].text == " ") {
    steps.push_back({kReplace, " ", replacement(step["content"])});
  } else if (type == "Replace" && pattern["Regex"].text == " {2,}") {
    steps.push_back({kReplaceSpaces, "", replacement(step["content"])});
  } else if (type == "Replace") {
    unsupported("the normalizer Replace of", pattern["String"].text + pattern["Regex"].text);
  } else if (type == "Strip") {
    if (step["strip_left"].flag()) steps.push_back({kStripLeft});
    if (step["strip_right"].flag()) steps.push_back({kStripRight});
  } else {
    unsupported("the normalizer", type);
  }
  if (steps.size() > kMaxNormalizerSteps) unsupported("so long a sequence of normalizers");
}

Prefix metaspace_prefix(const Json& step) {
  if (step["replacement"].string() != kSpaceMark) {
    unsupported("Metaspace with the replacement", step["replacement"].text);
  }
  const std::string& scheme = step["prepend_scheme"].text;
  if (!step["add_prefix_space"].flag(true) || scheme == "never") return Prefix::kNever;
  if (scheme == "first") return Prefix::kFirst;
  if (!scheme.empty() && scheme != "always") unsupported("the prepend_scheme", scheme);
  return Prefix::kAlways;
}

Pattern split_pattern(const Json& step) {
  if (step["behavior"].text != "Isolated") unsupported("Split's behavior", step["behavior"].text);
  if (step["invert"].flag()) unsupported("Split with invert");
  const Json& pattern = step["pattern"];
  if (const auto known = pattern_of(pattern["Regex"].text)) return *known;
  unsupported("Split by the pattern", pattern["String"].text + pattern["Regex"].text);
}

void read_byte_level(const Json& step, bool is_alone, WordSplitter& splitter) {
  if (step["use_regex"].flag(true)) {
    if (splitter.pattern != Pattern::kNone) unsupported("ByteLevel's use_regex after Split");
    splitter.pattern = Pattern::kGpt2;
  }
  if (step["add_prefix_space"].flag(true)) {
    if (!is_alone) unsupported("ByteLevel's add_prefix_space in a sequence");
    splitter.prefix = Prefix::kAlways;
  }
}

void read_pre_tokenizer(const std::vector<const Json*>& steps, TokenizerRules& rules) {
  WordSplitter& splitter = rules.splitter;
  std::string order;
  for (const Json* entry : steps) {
    const Json& step = *entry;
    const std::string& type = type_of(step);
    order += (order.empty() ? "" : ", ") + type;
    if (type == "Digits") {
      using enum WordSplitter::Digits;
      splitter.digits = step["individual_digits"].flag() ? kEach : kRuns;
    } else if (type == "Split") {
      splitter.pattern = split_pattern(step);
    } else if (type == "ByteLevel") {
      rules.byte_level = true;
      read_byte_level(step, steps.size() == 1, splitter);
    } else if (type == "WhitespaceSplit") {
      splitter.drops_space = true;
    } else if (type == "Metaspace") {
      splitter.marks_spaces = true;
      splitter.prefix = metaspace_prefix(step);
      splitter.pattern = step["split"].flag(true) ? Pattern::kEachMark : Pattern::kNone;
    } else {
      unsupported("the pre-tokenizer", type);
    }
  }
  constexpr std::array<std::string_view, 7> kOrders = {"",
                                                       "ByteLevel",
                                                       "Digits, ByteLevel",
                                                       "Split, ByteLevel",
                                                       "Digits, Split, ByteLevel",
                                                       "Metaspace",
                                                       "WhitespaceSplit, Metaspace"};
  if (std::ranges::count(kOrders, order) == 0) unsupported("the pre-tokenizer", order);
}

void check_combination(const TokenizerRules& rules) {
  const WordSplitter& splitter = rules.splitter;
  if (splitter.drops_space &&
      (splitter.prefix != Prefix::kAlways || splitter.pattern != Pattern::kEachMark)) {
    unsupported("WhitespaceSplit before a Metaspace that does not always prepend and split");
  }
  for (const NormalizerStep& step : rules.normalizer) {
    if (splitter.prefix == Prefix::kFirst) unsupported("a normalizer with prepend_scheme", "first");
    if (rules.byte_level && step.kind != NormalizerStep::Kind::kNfc) {
      unsupported("ByteLevel after any normalizer but NFC");
    }
  }
}

void read_unigram(const Json& model, TokenizerRules& rules) {
  if (model["byte_fallback"].flag()) unsupported("Unigram with byte_fallback");
  if (model["unk_id"].is_null()) unsupported("Unigram without an unk_id");
  std::vector<double> scores;
  for (const Json& entry : model["vocab"].items) {
    if (entry.items.size() != 2) throw InputError("its vocab must list tokens with their scores");
    rules.tokens.push_back(entry.items[0].string());
    if (rules.tokens.back().size() > kMaxPieceBytes) {
      throw InputError(fmt::format("a token of its vocab is longer than {} bytes", kMaxPieceBytes));
    }
    const Json& score = entry.items[1];
    if (score.kind != Json::Kind::kNumber) throw InputError("a token of its vocab has no score");
    scores.push_back(score_as_read(score.number, score.text));
  }
  use_unigram(std::move(scores), model["unk_id"].id(), rules);
}

std::pair<std::string_view, std::string_view> read_merge(const Json& merge) {
  if (merge.items.size() == 2) return {merge.items[0].string(), merge.items[1].string()};
  const std::string_view text = merge.string();
  if (std::ranges::count(text, ' ') != 1) {
    throw InputError(fmt::format("its merge {:?} is not two tokens", text));
  }
  return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
}

void read_bpe(const Json& model, TokenizerRules& rules) {
  if (model["dropout"].number != 0) unsupported("BPE with dropout");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text.empty()) unsupported("BPE with", affix);
  }
  std::vector<std::string>& tokens = rules.tokens;
  const std::vector<Json>& vocab = model["vocab"].items;
  for (const Json& entry : vocab) {
    const std::int32_t id = entry.id();
    make_room_for(id, vocab.size(), rules);
    if (!tokens[id].empty()) throw InputError(fmt::format("two tokens have the id {}", id));
    tokens[id] = entry.key;
  }
  BpeOptions options{.ignore_merges = model["ignore_merges"].flag(),
                     .byte_fallback = model["byte_fallback"].flag()};
  if (!model["unk_token"].is_null()) {
    options.unknown = model["unk_token"].string();
    options.fuse_unknown = model["fuse_unk"].flag();
  }
  for (const Json& merge : model["merges"].items) options.merges.push_back(read_merge(merge));
  use_bpe(options, rules);
}

void read_model(const Json& model, TokenizerRules& rules) {
  if (model["vocab"].items.empty()) throw InputError("it has no model with a vocab");
  std::string type = type_of(model);
  // Older files do not say.
  if (type.empty() && model["vocab"].kind == Json::Kind::kList) type = "Unigram";
  if (type.empty()) type = model["merges"].is_null() ? "WordPiece" : "BPE";
  if (type == "BPE") {
    read_bpe(model, rules);
  } else if (type == "Unigram") {
    read_unigram(model, rules);
  } else {
    unsupported("the model", type);
  }
}

void read_added_tokens(const Json& entries, TokenizerRules& rules) {
  std::unordered_map<std::string, std::int32_t> ids;
  for (const Json& entry : entries.items) ids[entry["content"].string()] = -1;
  for (std::int32_t id = 0; id < std::ssize(rules.tokens); ++id) {
    if (const auto found = ids.find(rules.tokens[id]); found != ids.end()) found->second = id;
  }
  for (const Json& entry : entries.items) {
    AddedToken& token = rules.added.emplace_back(read_added_token(entry));
    // `tokenizers` numbers them in this way, whatever the file says.
    std::int32_t& id = ids[token.text];
    if (id < 0) {
      id = static_cast<std::int32_t>(rules.tokens.size());
      rules.tokens.push_back(token.text);
    }
    token.id = id;
    if (entry["id"].id() != id) {
      throw InputError(fmt::format("its added token {:?} has the id {} where {} is due", token.text,
                                   entry["id"].id(), id));
    }
  }
}

void read_post_processor(const Json& step, TokenizerRules& rules) {
  if (type_of(step) == "ByteLevel") return;  // It only adjusts offsets.
  if (type_of(step) != "TemplateProcessing") unsupported("the post-processor", type_of(step));
  if (!rules.prefix.empty() || !rules.suffix.empty()) unsupported("a second TemplateProcessing");
  int texts = 0;
  std::size_t framing = 0;
  for (const Json& piece : step["single"].items) {
    if (!piece["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    const std::string& name = piece["SpecialToken"]["id"].string();
    const Json& ids = step["special_tokens"][name]["ids"];
    const auto is_unknown = [&](const Json& id) { return id.id() >= std::ssize(rules.tokens); };
    if (ids.is_null() || std::ranges::any_of(ids.items, is_unknown)) {
      throw InputError(fmt::format("its post-processor adds the unknown token {:?}", name));
    }
    framing += std::max<std::size_t>(ids.items.size(), 1);
    if (framing > kMaxFrameTokens) {
      throw InputError(fmt::format("its post-processor adds over {} tokens", kMaxFrameTokens));
    }
    for (const Json& id : ids.items) (texts == 0 ? rules.prefix : rules.suffix).push_back(id.id());
  }
  if (texts != 1) unsupported("a TemplateProcessing that does not hold the text once");
}

/// Decoding undoes the other stages, so a decoder only has to agree with them.
void read_decoder(const std::vector<const Json*>& steps, TokenizerRules& rules) {
  for (const Json* entry : steps) {
    const Json& step = *entry;
    const std::string& type = type_of(step);
    if ((type == "ByteLevel") != rules.byte_level) {
      unsupported("with this pre-tokenizer, the decoder", type);
    }
    if (type == "Metaspace") {
      rules.strips_first_space = metaspace_prefix(step) != Prefix::kNever;
    } else if (type == "Strip" && step["content"].text == " " && step["start"].number == 1 &&
               step["stop"].number == 0) {
      rules.strips_first_space = true;
    } else if (const bool unmarks = type == "Replace" && step["content"].text == " " &&
                                    step["pattern"]["String"].text == kSpaceMark;
               !unmarks && type != "ByteLevel" && type != "ByteFallback" && type != "Fuse") {
      unsupported("the decoder", type);
    }
  }
}

}  // namespace

TokenizerRules read_tokenizer_json(std::string_view contents) {
  const Json file = Json::parse(contents);
  TokenizerRules rules;
  for (const Json* step : steps_of(file["normalizer"], "normalizers")) {
    read_normalizer(*step, rules.normalizer);
  }
  read_pre_tokenizer(steps_of(file["pre_tokenizer"], "pretokenizers"), rules);
  check_combination(rules);
  read_model(file["model"], rules);
  read_added_tokens(file["added_tokens"], rules);
  for (const Json* step : steps_of(file["post_processor"], "processors")) {
    read_post_processor(*step, rules);
  }
  read_decoder(steps_of(file["decoder"], "decoders"), rules);
  return rules;
}

}  // namespace troupe::data
