#include "data/text/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <map>
#include <utility>

#include "core/error.h"
#include "data/text/encoder.h"
#include "data/text/tokenizer_files.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

TokenizerRules read_rules(const TokenizerFiles& files) {
  const TokenizerFile& main = main_file(files);
  if (main.name.ends_with(".json")) return read_tokenizer_json(main.contents);
  return read_sentencepiece(main.contents, parse_file(files, "tokenizer_config.json"),
                            parse_file(files, "added_tokens.json"));
}

std::string fingerprint_of(const TokenizerRules& rules) {
  Digest digest = rules.model_digest;
  for (const std::string& token : rules.tokens) digest.add(token);
  std::map<std::int32_t, std::string> added;
  for (const AddedToken& token : rules.added) {
    added[token.id] = fmt::format("{} {} {}", token.normalized && !rules.normalizer.empty(),
                                  token.strips_left, token.strips_right);
  }
  for (const auto& [id, flags] : added) digest.add(id).add(flags);
  for (const NormalizerStep& step : rules.normalizer) {
    digest.add(static_cast<int>(step.kind)).add(step.from).add(step.to);
  }
  const WordSplitter& splitter = rules.splitter;
  digest.add(fmt::format(
      "{} {} {} {} {} {} [{}] [{}]", splitter.drops_space, static_cast<int>(splitter.digits),
      splitter.marks_spaces, static_cast<int>(splitter.prefix), static_cast<int>(splitter.pattern),
      rules.byte_level, fmt::join(rules.prefix, " "), fmt::join(rules.suffix, " ")));
  return digest.hex();
}

/// A token with a character outside the alphabet, as added ones may have, stands for itself.
std::string from_byte_alphabet(const std::string& token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size();) {
    const Character next = character_at(token, at);
    const auto* found = std::ranges::find(byte_alphabet(), next.code);
    if (found == byte_alphabet().end()) return token;
    bytes += static_cast<char>(found - byte_alphabet().begin());
    at += next.size;
  }
  return bytes;
}

std::string bytes_of(const TokenizerRules& rules, const std::string& token) {
  if (rules.byte_level) return from_byte_alphabet(token);
  if (std::uint8_t byte = 0; rules.byte_fallback && token.size() == byte_token(0).size()) {
    std::from_chars(&token[3], &token[5], byte, 16);
    if (token == byte_token(byte)) return {static_cast<char>(byte)};
  }
  return boost::replace_all_copy(token, kSpaceMark, " ");
}

[[noreturn]] void refuse(const std::string& name, const Error& error) {
  throw InputError(fmt::format("the tokenizer {:?}: {}", name, error.what()));
}

}  // namespace

struct Tokenizer::Parts {
  std::string name{kBytesTokenizer};
  std::string fingerprint{kBytesTokenizer};
  TokenizerFiles files;
  TokenizerRules rules;
  /// Null for `bytes`.
  std::unique_ptr<Encoder> encoder;
  std::optional<std::int32_t> end_of_text;
  TokenIds stop_tokens;

  [[nodiscard]] std::optional<std::int32_t> added_token(std::string_view text) const {
    const auto found = std::ranges::find(rules.added, text, &AddedToken::text);
    return found == rules.added.end() ? std::nullopt : std::optional(found->id);
  }

  void find_end_tokens() {
    stop_tokens = end_ids(parse_file(files, "generation_config.json"));
    // A small model made with a large one's defaults names ids that it does not have.
    std::erase_if(stop_tokens, [&](std::int32_t id) { return id >= std::ssize(rules.tokens); });
    if (const auto text = named_token(files, "eos_token")) {
      const auto found = std::ranges::find(rules.tokens, *text);
      if (found == rules.tokens.end()) {
        throw InputError(fmt::format("its eos_token {:?} is not one of its tokens", *text));
      }
      end_of_text = found - rules.tokens.begin();
    }
    const auto is_added = [&](std::int32_t id) {
      return std::ranges::count(rules.added, id, &AddedToken::id) > 0;
    };
    if (!end_of_text && !stop_tokens.empty() && is_added(stop_tokens.front())) {
      end_of_text = stop_tokens.front();
    }
    for (const std::string_view usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
      if (!end_of_text) end_of_text = added_token(usual);
    }
    if (!end_of_text && !stop_tokens.empty()) end_of_text = stop_tokens.front();
    if (end_of_text) stop_tokens.push_back(*end_of_text);
    std::ranges::sort(stop_tokens);
    stop_tokens.erase(std::ranges::unique(stop_tokens).begin(), stop_tokens.end());
  }
};

Tokenizer::Tokenizer() : parts_(std::make_shared<Parts>()) {}

Tokenizer::Tokenizer(FileSystem& fs, const std::string& source) : Tokenizer() {
  if (source == kBytesTokenizer) return;
  TokenizerFiles files;
  try {
    files = read_tokenizer_files(fs, source);
    main_file(files);
  } catch (const InputError& error) {
    refuse(source, error);
  }
  *this = Tokenizer(std::move(files), source);
}

Tokenizer::Tokenizer(std::vector<TokenizerFile> files, const std::string& name) : Tokenizer() {
  if (files.empty()) return;
  auto parts = std::make_shared<Parts>();
  parts->name = name;
  parts->files = std::move(files);
  try {
    parts->rules = read_rules(parts->files);
    parts->encoder = std::make_unique<Encoder>(parts->rules);
    parts->find_end_tokens();
  } catch (const InputError& error) {
    refuse(name, error);
  }
  parts->fingerprint = fingerprint_of(parts->rules);
  parts->rules.is_special.resize(parts->rules.tokens.size());
  for (const AddedToken& token : parts->rules.added)
    parts->rules.is_special[token.id] = token.special;
  parts_ = std::move(parts);
}

TokenIds Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  TokenIds ids;
  encode(text, options, ids);
  return ids;
}

void Tokenizer::encode(std::string_view text, const EncodeOptions& options, TokenIds& ids) const {
  if (is_bytes()) {
    for (const char byte : text) ids.push_back(static_cast<std::uint8_t>(byte));
    return;
  }
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
    throw InputError(fmt::format("the text is not UTF-8 at its byte {}", valid + 1));
  }
  if (options.framed) ids.insert(ids.end(), prefix().begin(), prefix().end());
  parts_->encoder->encode(text, options, ids);
  if (options.framed) ids.insert(ids.end(), suffix().begin(), suffix().end());
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids, bool keep_special) const {
  StreamDecoder decoder(*this, false, keep_special);
  std::string text;
  for (const std::int32_t id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

std::int64_t Tokenizer::vocab() const {
  return is_bytes() ? 256 : std::ssize(parts_->rules.tokens);
}
bool Tokenizer::is_bytes() const { return !parts_->encoder; }
const std::string& Tokenizer::name() const { return parts_->name; }
std::optional<std::int32_t> Tokenizer::added_token(std::string_view text) const {
  return parts_->added_token(text);
}
std::optional<std::int32_t> Tokenizer::end_of_text() const { return parts_->end_of_text; }
const TokenIds& Tokenizer::stop_tokens() const { return parts_->stop_tokens; }
const TokenIds& Tokenizer::prefix() const { return parts_->rules.prefix; }
const TokenIds& Tokenizer::suffix() const { return parts_->rules.suffix; }
const std::string& Tokenizer::fingerprint() const { return parts_->fingerprint; }
const std::vector<TokenizerFile>& Tokenizer::files() const { return parts_->files; }
std::size_t Tokenizer::cut_margin() const { return is_bytes() ? 1 : parts_->encoder->cut_margin(); }

std::optional<std::size_t> Tokenizer::find_cut(std::string_view text, std::size_t from) const {
  const std::size_t margin = cut_margin();
  for (std::size_t at = std::max(from, margin); at + margin <= text.size(); ++at) {
    if (is_bytes() || parts_->encoder->can_cut(text, at)) return at;
  }
  return std::nullopt;
}

StreamDecoder::StreamDecoder(Tokenizer tokenizer, bool continued, bool keep_special)
    : tokenizer_(std::move(tokenizer)), started_(continued), keep_special_(keep_special) {}

std::string StreamDecoder::push(std::int32_t id) {
  if (id < 0 || id >= tokenizer_.vocab()) return {};
  const Tokenizer::Parts& parts = *tokenizer_.parts_;
  if (tokenizer_.is_bytes()) {
    pending_ += static_cast<char>(id);
  } else if (keep_special_ || !parts.rules.is_special[id]) {
    const std::string bytes = bytes_of(parts.rules, parts.rules.tokens[id]);
    const bool strips = !started_ && parts.rules.strips_first_space && bytes.starts_with(' ');
    pending_.append(bytes, strips ? 1 : 0);
    started_ = true;
  }
  return take_characters(pending_);
}

std::string StreamDecoder::finish() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacementCharacter);
}

}  // namespace troupe::data
