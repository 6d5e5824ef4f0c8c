// Shows reference_check.py what the library does: text_probe TOKENIZER REQUESTS.jsonl
// Each request is a text or a conversation, and gets a line of JSON.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "core/json_tree.h"
#include "data/text/chat_format.h"
#include "data/text/line_reader.h"

namespace troupe::data {
namespace {

/// Encodes `text` in as many parts as it can be cut into.
TokenIds encode_in_parts(const Tokenizer& tokenizer, std::string_view text, int& cuts) {
  TokenIds ids;
  for (std::size_t at = 0; at < text.size(); ++cuts) {
    const std::size_t end = tokenizer.find_cut(text, at + 1).value_or(text.size());
    tokenizer.encode(text.substr(at, end - at), {.continued = at > 0}, ids);
    at = end;
  }
  return ids;
}

void answer_text(const Tokenizer& tokenizer, const std::string& text) {
  const TokenIds ids = tokenizer.encode(text);
  int cuts = 0;
  const TokenIds in_parts = encode_in_parts(tokenizer, text, cuts);
  fmt::print(R"({{"ids": {}, "framed": {}, "plain": {}, "in_parts": {}, "cuts": {}, )", ids,
             tokenizer.encode(text, {.framed = true}), tokenizer.encode(text, {.plain = true}),
             in_parts, cuts);
  fmt::print("\"decoded\": {}, \"kept\": {}}}\n", Tokenizer().encode(tokenizer.decode(ids)),
             Tokenizer().encode(tokenizer.decode(ids, true)));
}

void answer_chat(const ChatFormat& format, const Json& list) {
  std::vector<ChatMessage> messages;
  messages.reserve(list.items.size());
  for (const Json& item : list.items) messages.push_back({item["role"].text, item["content"].text});
  const ChatTokens tokens = format.encode(messages);
  fmt::print("{{\"ids\": {}, \"is_answer\": {}, \"prompt\": {}}}\n", tokens.ids, tokens.is_answer,
             format.prompt(messages));
}

void answer_all(const std::string& source, const Path& requests) {
  const Tokenizer tokenizer(local_file_system(), source);
  LineReader lines(local_file_system(), requests);
  std::optional<ChatFormat> chat;
  while (const auto line = lines.next()) {
    const Json request = Json::parse(line->text);
    if (request.is_string()) {
      answer_text(tokenizer, request.text);
    } else if (request.is_null()) {
      fmt::print("{{\"vocab\": {}, \"stop\": {}, \"fingerprint\": {:?}}}\n", tokenizer.vocab(),
                 tokenizer.stop_tokens(), tokenizer.fingerprint());
    } else if (request.kind == Json::Kind::kObject) {
      fmt::print("{}\n", tokenizer.encode(request["text"].text));
    } else {
      answer_chat(chat ? *chat : chat.emplace(tokenizer), request);
    }
  }
}

}  // namespace
}  // namespace troupe::data

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw troupe::InputError("give a tokenizer and a file of requests");
    troupe::data::answer_all(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
