#include <algorithm>
#include <array>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "core/error.h"
#include "data/text/chat_format.h"
#include "data/text/jinja.h"
#include "data/text/unicode.h"
#include "data/text/word_model.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/samples.h"

namespace troupe::fuzz {
namespace {

namespace jinja = data::jinja;

constexpr const char* kText = "A ab  b's 1234</s> a\u0301\u00e9\r\n\u4e16 <x> ba A ab, ab\nab ab b";

void use(const data::Tokenizer& tokenizer, const std::string& text) {
  for (const bool plain : {false, true}) {
    const data::TokenIds ids = tokenizer.encode(text, {.framed = true, .plain = plain});
    const auto is_id = [&](std::int32_t id) { return id >= 0 && id < tokenizer.vocab(); };
    require(std::ranges::all_of(ids, is_id), "every id is in the vocabulary");
    const std::string back = tokenizer.decode(ids, plain);
    require(data::valid_utf8_size(back) == back.size(), "decoding gives UTF-8");
  }
  const std::string longer = text + text + text;
  if (const auto cut = tokenizer.find_cut(longer, text.size())) {
    data::TokenIds ids = tokenizer.encode(longer.substr(0, *cut));
    tokenizer.encode(longer.substr(*cut), {.continued = true}, ids);
    require(ids == tokenizer.encode(longer), "a cut changes no id");
  }
}

// ---- A tokenizer.json, a text, and a tokenizer_config.json.

void read_tokenizer_json(std::string_view input) {
  const Strings parts = parts_of(input, 3);
  const std::string config = parts[2].empty() ? "{}" : parts[2];
  use({{{"tokenizer.json", parts[0]}, {"tokenizer_config.json", config}}, "fuzzed"}, parts[1]);
}

Strings tokenizer_json_seeds() {
  const std::string gpt2 = R"({"added_tokens":[{"id":5,"content":"</s>","special":true,
"lstrip":true}],"normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"ByteLevel"},"post_processor":
{"type":"ByteLevel"},"decoder":{"type":"ByteLevel"},"model":{"type":"BPE","merges":["a b","Ġ ab"],
"vocab":{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4}}})";
  const std::string llama3 =
      R"({"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits"},{"type":"Split",
"behavior":"Isolated","pattern":{"Regex":"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?)"
      R"(\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
{"type":"ByteLevel","use_regex":false,"add_prefix_space":false}]},"model":{"ignore_merges":true,
"merges":[["a","b"]],"vocab":{"a":0,"b":1,"ab":2}}})";
  const std::string llama2 = R"({"added_tokens":[{"id":5,"content":"<x>","normalized":true,
"rstrip":true}],"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
{"type":"Replace","pattern":{"String":" "},"content":"▁"}]},"decoder":{"type":"Sequence","decoders":
[{"type":"Fuse"},{"type":"Strip","content":" ","start":1,"stop":0}]},"model":{"type":"BPE",
"unk_token":"?","fuse_unk":true,"merges":["▁ a"],"vocab":{"?":0,"a":1,"b":2,"▁":3,"▁a":4}}})";
  const std::string t5 =
      R"({"added_tokens":[{"id":0,"content":"</s>","special":true}],"pre_tokenizer":{"type":
"Sequence","pretokenizers":[{"type":"WhitespaceSplit"},{"type":"Metaspace","replacement":"▁"}]},
"post_processor":{"type":"TemplateProcessing","single":[{"Sequence":{}},{"SpecialToken":{"id":"e"}}],
"special_tokens":{"e":{"ids":[0]}}},"decoder":{"type":"Metaspace","replacement":"▁"},"model":{"type":
"Unigram","unk_id":1,"vocab":[["</s>",0],["?",0.0],["▁",-2.5],["a",-3.25],["▁ab",-4e0]]},
"normalizer":{"type":"Sequence","normalizers":[{"type":"Strip","strip_left":true,"strip_right":true},
{"type":"Replace","pattern":{"Regex":" {2,}"},"content":" "},{"type":"Precompiled",
"precompiled_charsmap":")" +
      base64(charsmap("ab")) + "\"}]}}";
  Strings seeds{joined({gpt2, kText, R"({"eos_token":{"content":"</s>"}})"})};
  for (const std::string& json : {llama3, llama2, t5}) seeds.push_back(joined({json, kText}));
  return seeds;
}

// ---- A SentencePiece model, a text, a tokenizer_config.json and an added_tokens.json.

void read_sentencepiece(std::string_view input) {
  const Strings parts = parts_of(input, 4);
  std::vector<data::TokenizerFile> files{{"tokenizer.model", parts[0]}};
  if (!parts[2].empty()) files.push_back({"tokenizer_config.json", parts[2]});
  if (!parts[3].empty()) files.push_back({"added_tokens.json", parts[3]});
  use({files, "fuzzed"}, parts[1]);
}

Strings sentencepiece_seeds() {
  Strings pieces{"\u2581", "a", "b", "ab", "\u2581ab"};
  Strings seeds{joined({sentencepiece_model(false, pieces), kText, R"({"extra_ids":2})"}),
                joined({sentencepiece_model(true, pieces), kText,
                        R"({"add_eos_token":true,"added_tokens_decoder":{"9":{"content":"<y>"}}})",
                        R"({"<x>":8})"})};
  for (int byte = 0; byte < 256; ++byte) pieces.push_back(data::byte_token(byte));
  const std::string with_byte_fallback = field(2, field(3, 2) + field(35, 1));
  seeds.push_back(joined({sentencepiece_model(true, pieces) + with_byte_fallback, kText}));
  return seeds;
}

// ---- A chat template. One that renders is also tried as a model's.

void read_chat_template(std::string_view input) {
  if (data::valid_utf8_size(input) < input.size()) throw InputError("it is not UTF-8");
  const std::array<data::ChatMessage, 3> chat{
      {{"system", ""}, {"user", " caf\u00e9? "}, {"assistant", "<think>\nno</think> yes"}}};
  jinja::Items messages;
  for (const auto& [role, content] : chat) {
    messages.emplace_back(
        "", jinja::map({{"role", jinja::string(role)}, {"content", jinja::string(content)}}));
  }
  const std::string text = jinja::render(
      jinja::parse(input),
      {{"messages", jinja::list(messages)}, {"add_generation_prompt", jinja::flag(true)}});
  require(data::valid_utf8_size(text) == text.size(), "a template makes UTF-8");

  if (text.find("<|im_start|>") == std::string::npos) return;
  const data::Tokenizer tokenizer(
      {{"tokenizer.json", R"({"model":{"merges":[],"unk_token":"?","vocab":{"?":0,"a":1}},
"added_tokens":[{"id":2,"content":"<|im_start|>"},{"id":3,"content":"<|im_end|>"}]})"},
       {"chat_template.jinja", std::string(input)}},
      "fuzzed");
  const data::ChatTokens tokens = data::ChatFormat(tokenizer).encode(chat);
  require(tokens.ids.size() == tokens.is_answer.size(), "each token is an answer or is not");
}

Strings chat_template_seeds() {
  return {
      R"({% for m in messages %}{{ '<|im_start|>' + m['role'] ~ "\n" + m.content|trim }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %})",
      R"({#- a -#}{%- set ns = namespace(n=-1, s='') %}{% for m in messages[::-1] %}
  {%+ if loop.first and not m.role in ('user', 'x') or loop.index0 % 2 == 1 -%}
{% set ns.n = ns.n + loop.revindex %}{% elif loop.previtem is defined %}{{ loop.length - 1 }}
{% else %}{{ raise_exception('no') }}{% endif %}{% endfor %}{{ ns.n if ns.n >= 0 else none }})",
      R"({% set t = (messages|last).content %}{{ t.split('</think>')[-1].lstrip(' ')[1:3] }}
{{ t.startswith('<') }}{{ t.endswith('s') != false }}{{ t|length < 9 }}{{ t.strip().rstrip('s')[0] }}
{{ x|default([1, 'a']|first) }}{{ messages[0].get('y', 2) is not none }}{{ 'role' in messages[1] }}
{% generation %}{% for c in t %}{{ c is string }}{{ c not in t }}{% endfor %}{% endgeneration %}
{{ t is mapping or t is iterable and t is true or t is false or t is undefined }})"};
}

}  // namespace

std::string charsmap(std::string_view replacement) {
  constexpr std::uint32_t kHasLeaf = 1U << 8U;
  constexpr std::uint32_t kOffsetOfOne = 1U << 10U;
  std::array<std::uint32_t, 256> units{};
  units['A'] = 'A' | kHasLeaf | kOffsetOfOne;
  units['A' ^ 1] = 1U << 31U;
  return bytes_of(std::uint32_t{sizeof units}) + bytes_of(units) + std::string(replacement) + '\0';
}

std::string base64(std::string bytes) {
  namespace iterators = boost::archive::iterators;
  using Text = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
  bytes.resize(round_up(std::ssize(bytes), 3));
  return {Text(bytes.c_str()), Text(bytes.c_str() + bytes.size())};
}

std::string sentencepiece_model(bool is_bpe, const Strings& pieces) {
  std::string model;
  for (const auto& [text, type] : {std::pair{"<unk>", 2}, {"<s>", 3}, {"</s>", 3}}) {
    model += field(1, field(1, text) + field(3, type));
  }
  float score = 0;
  for (const std::string& piece : pieces) {
    model += field(1, field(1, piece) + '\x15' + bytes_of(score -= 0.5F));
  }
  const std::string normalizer = is_bpe ? field(4, std::int64_t{0}) : field(2, charsmap("ab"));
  return model + field(2, field(3, is_bpe ? 2 : 1)) + field(3, normalizer);
}

std::vector<Target> tokenizer_targets() {
  return {{"tokenizer_json", read_tokenizer_json, tokenizer_json_seeds},
          {"sentencepiece", read_sentencepiece, sentencepiece_seeds},
          {"chat_template", read_chat_template, chat_template_seeds}};
}

}  // namespace troupe::fuzz
