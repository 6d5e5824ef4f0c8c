// Conversations as a model expects them: the ids of transformers' `apply_chat_template`.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/tokenizer.h"

namespace troupe::data {

struct ChatMessage {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};

struct ChatTokens {
  TokenIds ids;
  /// For each id, 1 if it is part of an assistant's message or the token that ends one.
  std::vector<std::uint8_t> is_answer;
};

/// Any number of threads may use one at a time.
class ChatFormat {
 public:
  /// Throws InputError, naming the format where it is a known one, unless the tokenizer's chat
  /// template is a form of ChatML or of Llama 3's.
  explicit ChatFormat(const Tokenizer& tokenizer);

  /// "ChatML" or "Llama 3".
  [[nodiscard]] std::string_view name() const;
  /// The token that ends a message, at which generation should stop too.
  [[nodiscard]] std::int32_t end_of_turn() const;

  /// A whole conversation, with whatever the template adds, such as a default system message.
  /// `plain` is EncodeOptions' for the messages' contents. Throws InputError for no messages or an
  /// unknown role.
  [[nodiscard]] ChatTokens encode(std::span<const ChatMessage> messages, bool plain = false) const;
  /// The same, followed by the opening of the assistant's next message.
  [[nodiscard]] TokenIds prompt(std::span<const ChatMessage> messages, bool plain = false) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// Whether the tokenizer comes with a chat template of any format.
bool has_chat_template(const Tokenizer& tokenizer);

}  // namespace troupe::data
