// Files in which each line or record is an example. A fault is an InputError that names its file
// and place. Sinks get the examples in order, on the calling thread.
#pragma once

#include <cstdint>
#include <functional>

#include "data/example_records.h"
#include "data/text/chat_format.h"

namespace troupe::data {

enum class Content : std::uint8_t {
  /// Text, token shards, and JSON Lines with `text`.
  kDocuments,
  /// JSON Lines with `messages`.
  kChats,
  /// JSON Lines with `prompt` and `completion`.
  kCompletions,
  kTabbedPairs,
  kRecords,
};

/// For messages.
inline constexpr std::string_view kKindsOfPairs =
    R"(a .tsv file, JSON Lines with "prompt" and "completion", or TFRecords)";

/// JSON Lines go by their first line. For a model with an encoder, a name like a shard's is enough
/// for records, so that damage to the first one is reported as that.
Content content_of(FileSystem& fs, const FileHead& head, bool has_encoder);

/// For a model with an encoder. Ends both sides of a line with kEndOfSequence.
void read_pairs(FileSystem& fs, const Path& file, const FeatureEncoders& encoders, int threads,
                const PairSink& sink);

/// For a model without one: JSON Lines, each with `messages`, `prompt` and `completion`, or `text`.
void read_answers(FileSystem& fs, const Path& file, const Tokenizer& tokenizer, int threads,
                  const std::function<void(const ChatTokens&, std::int64_t line)>& sink);

}  // namespace troupe::data
