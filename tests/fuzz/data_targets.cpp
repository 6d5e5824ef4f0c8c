#include <algorithm>

#include "core/records.h"
#include "data/example_readers.h"
#include "data/text/documents.h"
#include "data/token_file.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/samples.h"
#include "tests/support/token_shards.h"
#include "tests/text/fixtures.h"

namespace troupe::fuzz {
namespace {

// ---- TFRecords. Each part but the last is a payload, and the last is added as it is.

void read_tfrecord(std::string_view input) {
  const Strings parts = parts_of(input, 1);
  std::string records;
  for (std::size_t at = 0; at + 1 < parts.size(); ++at) append_record(records, parts[at]);
  Sandbox sandbox;
  const Path file = sandbox.add("records", records + parts.back());
  data::holds_records(sandbox.fs, {sandbox.fs, file});
  data::read_records(sandbox.fs, file, [](const data::Pair& pair, std::int64_t /*offset*/) {
    const auto is_id = [](std::int32_t id) { return id >= 0; };
    require(std::ranges::all_of(pair.inputs, is_id) && std::ranges::all_of(pair.targets, is_id),
            "no id is negative");
  });
}

Strings tfrecord_seeds() {
  const std::string record = data::to_record({{2, 300, 1}, {70000, 1}});
  std::string_view rest = record;
  const std::string payload(*take_record(rest));
  return {joined({payload, payload + field(7, "unknown"), record}), data::gzip(record),
          data::zstandard(record)};
}

// ---- A token shard: the start of its header, and its tokens. One part alone is the whole file.

void read_token_shard(std::string_view input) {
  Strings parts = parts_of(input, 1);
  if (parts.size() > 1) parts.front().resize(data::kShardHeaderBytes);
  Sandbox sandbox;
  const data::TokenFile file(sandbox.fs,
                             sandbox.add("tokens", parts[0] + (parts.size() > 1 ? parts[1] : "")));
  refusal_of([&] { file.check_made_with(data::Tokenizer()); });
  data::TokenIds ids(file.size());
  const std::int64_t vocab = std::min<std::int64_t>(file.format().vocab, INT32_MAX);
  file.read(0, ids, vocab);
  require(std::ranges::all_of(ids, [&](std::int32_t id) { return id >= 0 && id < vocab; }),
          "every id is in the vocabulary");
}

Strings token_shard_seeds() {
  Strings seeds{"plain text"};
  for (const std::string& shard :
       {token_shard<std::uint16_t>({1, 50256, 3}), token_shard<std::uint32_t>({128000, 2}),
        data::shard_header({}, 2) + "ab", data::shard_header(data::tiny_tokenizer(), 2) + "\1\1"}) {
    seeds.push_back(joined({shard.substr(0, 40), shard.substr(data::kShardHeaderBytes)}));
  }
  return seeds;
}

// ---- JSON Lines, as documents, as answers and as pairs.

const data::Tokenizer& chat_tokenizer() {
  static const data::Tokenizer tokenizer(
      {{"tokenizer.json", data::tiny_tokenizer_json()},
       {"chat_template.jinja",
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"}},
      "chat");
  return tokenizer;
}

void read_documents(FileSystem& fs, const Path& file, const data::Tokenizer& tokenizer) {
  const data::SourceFile source = data::describe_source(fs, file);
  data::DocumentReader(fs, source, tokenizer).read(data::kWholeFile, [&](const auto& fragment) {
    data::TokenIds ids;
    data::encode_fragment(fs, fragment, tokenizer, false, ids, [] {});
  });
}

void read_json_lines(std::string_view input) {
  Sandbox sandbox;
  const Path file = sandbox.add("lines.jsonl", input);
  const auto encoder = data::text_encoder(chat_tokenizer());
  refusal_of([&] { read_documents(sandbox.fs, file, chat_tokenizer()); });
  refusal_of([&] { data::read_pairs(sandbox.fs, file, {encoder, encoder}, 1, [](auto&&...) {}); });
  data::read_answers(sandbox.fs, file, chat_tokenizer(), 1, [](const auto& text, std::int64_t) {
    require(text.ids.size() == text.is_answer.size(), "each token is an answer or is not");
  });
}

Strings json_lines_seeds() {
  const std::string texts = "\uFEFF{\"text\": \"the caf\\u00e9\", \"n\": [1.5e3, null]}\r\n\n";
  return {texts + texts, data::gzip(texts),
          R"({"prompt": "one", "completion": " two", "system": ""})",
          R"({"messages": [{"role": "system", "content": "<|im_end|>"}, {"role": "user", )"
          R"("content": "a"}, {"role": "assistant", "content": "b", "weight": 1}], "tools": []})"};
}

// ---- A JSON line that is too long to be held whole: its start, what is repeated, and its end.

void read_long_line(std::string_view input) {
  Strings parts = parts_of(input, 3);
  while (!parts[1].empty() && parts[0].size() < 2 * data::kFragmentBytes) parts[0] += parts[1];
  Sandbox sandbox;
  const data::SourceFile source{sandbox.add("long.jsonl", parts[0] + parts[2]),
                                data::FileFormat::kJsonLines};
  data::DocumentReader(sandbox.fs, source, {}).read(data::kWholeFile, [](const data::Fragment&) {});
}

Strings long_line_seeds() {
  return {joined({R"({"id": {"text": 1}, "text": ")",
                  R"(so many words, and yet more of them: \ud83d\ude00 é\n )", "\"}\n"})};
}

}  // namespace

std::vector<Target> data_targets() {
  return {{"tfrecord", read_tfrecord, tfrecord_seeds},
          {"token_shard", read_token_shard, token_shard_seeds},
          {"json_lines", read_json_lines, json_lines_seeds},
          {"json_long_line", read_long_line, long_line_seeds}};
}

}  // namespace troupe::fuzz
