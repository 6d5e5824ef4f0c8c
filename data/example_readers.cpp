#include "data/example_readers.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/json_tree.h"
#include "core/shape.h"
#include "data/tabbed_pairs.h"
#include "data/text/file_format.h"
#include "data/text/line_reader.h"

namespace troupe::data {
namespace {

/// Parses blocks of lines, but for the one numbered `header`, on several threads. Of the lines that
/// `parse` refuses, names the first.
template <class Example, class Parse>
void read_lines(FileSystem& fs, const Path& file, int threads, const Parse& parse,
                const std::function<void(const Example&, std::int64_t)>& sink,
                std::int64_t header = 0) {
  struct Slot {
    std::string text;
    std::int64_t number = 0;
    Example example;
  };
  const std::int64_t block_bytes = std::int64_t{threads} << 19;
  std::vector<Slot> block;
  const auto parse_part = [&](int part) {
    const Range own = even_part(std::ssize(block), threads, part);
    for (Slot& slot : std::span(block).subspan(own.begin, own.size())) {
      try {
        slot.example = parse(slot.text);
      } catch (const InputError& error) {
        refuse_line(file, slot.number, error.what());
      }
    }
  };

  LineReader reader(fs, file);
  for (auto line = reader.next(); line; block.clear()) {
    for (std::int64_t bytes = 0; line && bytes < block_bytes; line = reader.next()) {
      if (line->number == header) continue;
      block.push_back({std::string(line->text), line->number});
      bytes += std::ssize(line->text) + std::int64_t{sizeof(Slot)};
    }
    std::vector<std::future<void>> others;
    for (int part = 1; part < threads; ++part) {
      others.push_back(std::async(std::launch::async, parse_part, part));
    }
    parse_part(0);
    for (std::future<void>& other : others) other.get();
    for (const Slot& slot : block) sink(slot.example, slot.number);
  }
}

Content content_of_line(const Json& line) {
  if (!line["messages"].is_null()) return Content::kChats;
  if (!line["completion"].is_null()) return Content::kCompletions;
  if (!line["text"].is_null()) return Content::kDocuments;
  constexpr std::size_t kShown = 8;
  constexpr std::size_t kLongestKey = 40;
  std::string keys;
  for (const Json& item : std::span(line.items).first(std::min(kShown, line.items.size()))) {
    if (item.key.empty()) continue;
    keys += fmt::format("{} {:?}", keys.empty() ? "; this one has" : ",",
                        item.key.substr(0, kLongestKey));
  }
  throw InputError(
      R"(expected an object with "text", "prompt" and "completion", or "messages" that each have )"
      R"(a "role" and a "content")" +
      keys);
}

const std::string& string_at(const Json& object, std::string_view key) {
  if (!object[key].is_string()) throw InputError(fmt::format("{:?} must be a string", key));
  if (std::ranges::count(object.items, key, &Json::key) > 1) {
    throw InputError(fmt::format("it has {:?} twice", key));
  }
  return object[key].text;
}

/// For what would otherwise be left out, so that the model learned something other than the file
/// says. Tables give such columns to all rows, so an empty one is no fault.
void refuse_filled(const Json& object, std::initializer_list<std::string_view> keys,
                   std::string_view advice) {
  for (const std::string_view key : keys) {
    const Json& value = object[key];
    if (value.items.empty() && (value.text.empty() || value.text == "[]")) continue;
    throw InputError(fmt::format("{:?} is not supported; write it into {}", key, advice));
  }
}

ChatTokens encode_chat(const Json& line, const ChatFormat& format) {
  const Json& list = line["messages"];
  if (list.kind != Json::Kind::kList) throw InputError(R"("messages" must be a list)");
  refuse_filled(line, {"tools", "functions"}, "a message's content");
  if (list.items.empty() || list.items.front()["role"].text != "system") {
    refuse_filled(line, {"system"}, R"(a first message with the role "system")");
  }
  std::vector<ChatMessage> messages;
  for (const Json& message : list.items) {
    refuse_filled(message,
                  {"tools", "functions", "tool_calls", "function_call", "reasoning_content",
                   "reasoning", "thinking"},
                  "the message's content");
    if (!message["weight"].is_null() && message["weight"].number != 1) {
      throw InputError(R"(a message's "weight" is not supported: every answer counts)");
    }
    messages.push_back({string_at(message, "role"), string_at(message, "content")});
  }
  return format.encode(messages);
}

const std::string& prompt_of(const Json& line) {
  const std::string& prompt = string_at(line, "prompt");
  if (prompt.find(line["system"].text) == std::string::npos) {
    refuse_filled(line, {"system"}, "the prompt");
  }
  return prompt;
}

/// The two are encoded apart, as they are when the model is prompted.
ChatTokens encode_completion(std::string_view prompt, std::string_view completion,
                             const Tokenizer& tokenizer) {
  const auto end = tokenizer.end_of_text();
  ChatTokens text{tokenizer.prefix()};
  tokenizer.encode(prompt, {}, text.ids);
  if (text.ids.empty() && end) text.ids.push_back(*end);
  text.is_answer.resize(text.ids.size(), 0);
  tokenizer.encode(completion, {.continued = !prompt.empty()}, text.ids);
  if (end) text.ids.push_back(*end);
  text.is_answer.resize(text.ids.size(), 1);
  if (text.ids.size() < 2) throw InputError("it has fewer than two tokens, so nothing to predict");
  return text;
}

}  // namespace

Content content_of(FileSystem& fs, const FileHead& head, bool has_encoder) {
  const Path& file = head.path;
  if ((has_encoder && has_shard_name(file)) || holds_records(fs, head)) return Content::kRecords;
  const FileFormat format = format_of(head);
  if (format == FileFormat::kPairs) return Content::kTabbedPairs;
  if (format != FileFormat::kJsonLines) return Content::kDocuments;

  LineReader reader(fs, file);
  const auto first = reader.next();
  if (!first) throw InputError(fmt::format("{:?} is empty", file.native()));
  try {
    check_starts_object(first->text);
    return content_of_line(Json::parse(first->text));
  } catch (const InputError& error) {
    refuse_line(file, first->number, error.what());
  }
}

void read_pairs(FileSystem& fs, const Path& file, const FeatureEncoders& encoders, int threads,
                const PairSink& sink) {
  const auto encode = [&](std::string_view source, std::string_view target) {
    Pair pair{encoders.inputs->encode(source), encoders.targets->encode(target)};
    pair.inputs.push_back(kEndOfSequence);
    pair.targets.push_back(kEndOfSequence);
    return pair;
  };
  const auto from_json = [&](std::string_view text) {
    const Json line = Json::parse(text);
    return encode(prompt_of(line), string_at(line, "completion"));
  };
  switch (content_of(fs, {fs, file}, /*has_encoder=*/true)) {
    case Content::kRecords:
      return read_records(fs, file, sink);
    case Content::kTabbedPairs: {
      const TabbedPairs pairs(fs, file);
      const auto from_tabs = [&](std::string_view line) {
        return std::apply(encode, pairs.split(line));
      };
      return read_lines(fs, file, threads, from_tabs, sink, pairs.header_line());
    }
    case Content::kCompletions:
      return read_lines(fs, file, threads, from_json, sink);
    default:
      throw InputError(fmt::format("{:?} holds no pairs: {}", file.native(), kKindsOfPairs));
  }
}

void read_answers(FileSystem& fs, const Path& file, const Tokenizer& tokenizer, int threads,
                  const std::function<void(const ChatTokens&, std::int64_t)>& sink) {
  // Only a file with chats needs a template that is known.
  std::optional<ChatFormat> chat_format;
  std::mutex mutex;
  const auto format = [&]() -> const ChatFormat& {
    const std::scoped_lock lock(mutex);
    return chat_format ? *chat_format : chat_format.emplace(tokenizer);
  };
  const auto parse = [&](std::string_view text) {
    const Json line = Json::parse(text);
    switch (content_of_line(line)) {
      case Content::kChats:
        return encode_chat(line, format());
      case Content::kCompletions:
        return encode_completion(prompt_of(line), string_at(line, "completion"), tokenizer);
      default:
        return encode_completion("", string_at(line, "text"), tokenizer);
    }
  };
  read_lines(fs, file, threads, parse, sink);
}

}  // namespace troupe::data
