#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/problems/encoders.h"
#include "data/text/chat_format.h"

namespace troupe::training {

/// Makes each prompt a user's message, which the model answers.
struct Chat {
  /// Without one, the template's own applies.
  std::optional<std::string> system;
};

/// How a model's prompts become tokens, and its tokens text.
class Wording {
 public:
  /// A model has `features` exactly if it has an encoder. Throws InputError for a chat with a model
  /// that has no chat template that troupe knows.
  Wording(data::Tokenizer tokenizer, data::FeatureEncoders features, std::optional<Chat> chat);

  /// Whether the model has a chat template that goes unused.
  [[nodiscard]] bool could_chat() const {
    return !chat_format_ && !features_.inputs && data::has_chat_template(tokenizer_);
  }

  /// Throws InputError for text that has no tokens.
  [[nodiscard]] data::TokenIds encode(std::string_view prompt) const;
  [[nodiscard]] data::TokenIds stop_tokens() const;
  /// As DecodingOptions::restart. Only running text still makes sense without its start.
  [[nodiscard]] std::optional<data::TokenIds> restart() const;
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;

  /// Decodes token by token. Its results, joined, are those of `decode`.
  class Stream {
   public:
    explicit Stream(const Wording& wording);

    /// The whole characters that `token` completes.
    std::string push(std::int32_t token);
    std::string finish();

   private:
    const data::FeatureEncoder* targets_;
    data::StreamDecoder decoder_;
    // For `targets_`, which decodes only whole sequences.
    data::TokenIds tokens_;
    std::size_t given_bytes_ = 0;
  };

 private:
  data::Tokenizer tokenizer_;
  data::FeatureEncoders features_;
  std::optional<data::ChatFormat> chat_format_;
  std::optional<std::string> system_;
};

}  // namespace troupe::training
