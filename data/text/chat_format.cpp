#include "data/text/chat_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>

#include "core/error.h"
#include "data/text/jinja.h"
#include "data/text/tokenizer_files.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

struct Layout {
  std::string_view name;
  /// What stands before an assistant's message, in two parts: up to its last marker, and the rest.
  std::string_view answer_marker;
  std::string_view answer_lead;
  /// The special tokens that give a conversation its shape. The first ends a message.
  std::vector<std::string_view> markers;
};

const std::array<Layout, 2>& layouts() {
  static const std::array<Layout, 2> known = {
      Layout{"ChatML", "<|im_start|>", "assistant\n", {"<|im_end|>", "<|im_start|>"}},
      Layout{"Llama 3",
             "<|start_header_id|>assistant<|end_header_id|>",
             "\n\n",
             {"<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|begin_of_text|>"}}};
  return known;
}

/// What gives other formats away, and their names.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kOtherFormats = {{
    {"[INST]", "Llama 2's or Mistral's"},
    {"<start_of_turn>", "Gemma's"},
    {"<|im_sep|>", "Phi-4's"},
    {"<|user|>", "Zephyr's or Phi-3's"},
    {"<\uFF5CUser\uFF5C>", "DeepSeek's"},
    {"### Instruction", "Alpaca's"},
    {"USER:", "Vicuna's"},
}};

std::string template_of(const TokenizerFiles& files) {
  if (const TokenizerFile* file = find_file(files, "chat_template.jinja")) return file->contents;
  const Json config = parse_file(files, "tokenizer_config.json");
  for (const Json& named : config["chat_template"].items) {
    if (named["name"].text == "default") return named["template"].text;
  }
  return config["chat_template"].text;
}

[[noreturn]] void refuse_format(std::string_view source) {
  std::string format = fmt::format("the one that starts with {:?}", source.substr(0, 80));
  for (const auto& [sign, name] : kOtherFormats) {
    if (source.find(sign) != std::string_view::npos) format = fmt::format("{} ({})", name, sign);
  }
  throw InputError(
      fmt::format("its format is {}; only ChatML and Llama 3's are implemented", format));
}

/// A character that no message holds.
std::string unused_character(std::span<const ChatMessage> messages) {
  for (char32_t code = 0xF0000; code < 0xF0100; ++code) {
    std::string character;
    append_character(code, character);
    const auto holds = [&](const ChatMessage& message) {
      return message.content.find(character) != std::string::npos;
    };
    if (std::ranges::none_of(messages, holds)) return character;
  }
  throw InputError("the messages hold too many private-use characters");
}

void check(std::span<const ChatMessage> messages) {
  if (messages.empty()) throw InputError("there are no messages");
  for (const auto& [role, content] : messages) {
    if (role != "system" && role != "user" && role != "assistant") {
      throw InputError(fmt::format("the role {:?} is not system, user or assistant", role));
    }
    if (valid_utf8_size(content) < content.size()) throw InputError("a message is not UTF-8");
  }
}

}  // namespace

struct ChatFormat::Parts {
  Tokenizer tokenizer;
  const Layout* layout = nullptr;
  /// Of the layout's markers.
  TokenIds marker_ids;
  jinja::Node program;
  jinja::Items constants;
  /// How to encode the text after a marker on its own.
  bool continued = false;

  /// Where a message spells a marker, `mask` takes the place of its "<".
  [[nodiscard]] std::string render(std::span<const ChatMessage> messages, bool as_prompt,
                                   const std::string& mask) const {
    jinja::Items items;
    for (ChatMessage message : messages) {
      for (const std::string_view marker : layout->markers) {
        boost::replace_all(message.content, marker, mask + std::string(marker.substr(1)));
      }
      items.emplace_back("", jinja::map({{"role", jinja::string(message.role)},
                                         {"content", jinja::string(message.content)}}));
    }
    jinja::Items variables = constants;
    variables.emplace_back("messages", jinja::list(std::move(items)));
    variables.emplace_back("add_generation_prompt", jinja::flag(as_prompt));
    return jinja::render(program, std::move(variables));
  }

  /// The place of the first marker from `at` on, or the size, and which marker it is.
  [[nodiscard]] std::pair<std::size_t, std::size_t> find_marker(std::string_view text,
                                                                std::size_t at) const {
    for (; (at = text.find("<|", at)) != std::string_view::npos; ++at) {
      for (std::size_t which = 0; which < layout->markers.size(); ++which) {
        if (text.substr(at).starts_with(layout->markers[which])) return {at, which};
      }
    }
    return {text.size(), 0};
  }

  [[nodiscard]] ChatTokens encode(std::span<const ChatMessage> messages, bool as_prompt,
                                  bool plain) const {
    check(messages);
    const std::string mask = unused_character(messages);
    std::string rendered;
    try {
      rendered = render(messages, as_prompt, mask);
    } catch (const InputError& error) {
      throw InputError(fmt::format("the chat template fails: {}", error.what()));
    }
    const std::string_view text = rendered;
    ChatTokens tokens;
    for (std::size_t at = 0; at < text.size();) {
      const auto [end, marker] = find_marker(text, at);
      const std::string part = boost::replace_all_copy(rendered.substr(at, end - at), mask, "<");
      const EncodeOptions options{.plain = plain, .continued = continued && at > 0};
      const auto first = std::ssize(tokens.ids);
      tokenizer.encode(part, options, tokens.ids);
      const bool is_answer = text.substr(0, at).ends_with(layout->answer_marker) &&
                             part.starts_with(layout->answer_lead);
      if (is_answer) {
        // A token that is part lead and part answer counts as answer.
        const TokenIds lead = tokenizer.encode(layout->answer_lead, options);
        const auto shared = std::ranges::mismatch(lead, std::span(tokens.ids).subspan(first)).in1;
        tokens.is_answer.resize(first + (shared - lead.begin()), 0);
      }
      if (end < text.size()) tokens.ids.push_back(marker_ids[marker]);
      tokens.is_answer.resize(tokens.ids.size(), is_answer ? 1 : 0);
      at = end + layout->markers[marker].size();
    }
    return tokens;
  }

  void open(const std::string& source) {
    if (valid_utf8_size(source) < source.size()) throw InputError("it is not UTF-8");
    for (const Layout& candidate : layouts()) {
      if (source.find(candidate.markers[1]) != std::string::npos) layout = &candidate;
    }
    if (layout == nullptr) refuse_format(source);
    for (const std::string_view marker : layout->markers) {
      const auto id = tokenizer.added_token(marker);
      if (!id) throw InputError(fmt::format("{} is not one of the tokenizer's tokens", marker));
      marker_ids.push_back(*id);
    }
    program = jinja::parse(source);
    constants = {{"tools", {jinja::Value::Kind::kNone}},
                 {"documents", {jinja::Value::Kind::kNone}}};
    for (const char* role : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
      const auto token = named_token(tokenizer.files(), role);
      if (token) constants.emplace_back(role, jinja::string(*token));
    }
    try_sample(source);
  }

  /// Sees that the template has the layout, and that its parts can be encoded one by one.
  void try_sample(std::string_view source) {
    const std::array<ChatMessage, 3> sample = {
        {{"user", " One? "}, {"assistant", "Two."}, {"user", "Three?"}}};
    const std::string text = render(sample, true, "<");
    const std::size_t answer =
        text.find(std::string(layout->answer_marker).append(layout->answer_lead));
    if (text.find(fmt::format("Two.{}", layout->markers.front()), answer) == std::string::npos) {
      refuse_format(source);
    }
    for (const bool way : {false, true}) {
      continued = way;
      if (encode(sample, true, false).ids == tokenizer.encode(text)) return;
    }
    throw InputError("markers that change the text beside them are not implemented");
  }
};

ChatFormat::ChatFormat(const Tokenizer& tokenizer) {
  const std::string source = template_of(tokenizer.files());
  if (source.empty()) {
    throw InputError(fmt::format(
        "the tokenizer {:?} has no chat template; use that of an instruction-tuned model",
        tokenizer.name()));
  }
  auto parts = std::make_shared<Parts>();
  parts->tokenizer = tokenizer;
  try {
    parts->open(source);
  } catch (const InputError& error) {
    throw InputError(fmt::format("the chat template of {:?}: {}", tokenizer.name(), error.what()));
  }
  parts_ = std::move(parts);
}

std::string_view ChatFormat::name() const { return parts_->layout->name; }

std::int32_t ChatFormat::end_of_turn() const { return parts_->marker_ids.front(); }

ChatTokens ChatFormat::encode(std::span<const ChatMessage> messages, bool plain) const {
  return parts_->encode(messages, false, plain);
}

TokenIds ChatFormat::prompt(std::span<const ChatMessage> messages, bool plain) const {
  return parts_->encode(messages, true, plain).ids;
}

bool has_chat_template(const Tokenizer& tokenizer) {
  return !template_of(tokenizer.files()).empty();
}

}  // namespace troupe::data
