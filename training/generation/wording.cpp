#include "training/generation/wording.h"

#include <utility>
#include <vector>

#include "core/error.h"

namespace troupe::training {

Wording::Wording(data::Tokenizer tokenizer, data::FeatureEncoders features,
                 std::optional<Chat> chat)
    : tokenizer_(std::move(tokenizer)), features_(std::move(features)) {
  if (!chat) return;
  if (!could_chat()) {
    throw InputError("this model has no chat template, so it takes neither --chat nor --system");
  }
  chat_format_.emplace(tokenizer_);
  system_ = std::move(chat->system);
}

data::TokenIds Wording::encode(std::string_view prompt) const {
  if (features_.inputs) {
    data::TokenIds source = features_.inputs->encode(prompt);
    source.push_back(data::kEndOfSequence);
    return source;
  }
  if (chat_format_) {
    std::vector<data::ChatMessage> messages;
    if (system_) messages.push_back({"system", *system_});
    messages.push_back({"user", std::string(prompt)});
    return chat_format_->prompt(messages);
  }
  data::TokenIds tokens = tokenizer_.prefix();
  tokenizer_.encode(prompt, {}, tokens);
  // In training, a document starts where the one before it has ended.
  if (const auto end = tokenizer_.end_of_text(); end && tokens.empty()) tokens.push_back(*end);
  return tokens;
}

data::TokenIds Wording::stop_tokens() const {
  if (features_.targets) return {data::kEndOfSequence};
  data::TokenIds tokens = tokenizer_.stop_tokens();
  if (chat_format_) tokens.push_back(chat_format_->end_of_turn());
  return tokens;
}

std::optional<data::TokenIds> Wording::restart() const {
  if (features_.inputs || chat_format_) return std::nullopt;
  return tokenizer_.prefix();
}

std::string Wording::decode(std::span<const std::int32_t> tokens) const {
  if (features_.targets) return features_.targets->decode(tokens);
  Stream stream(*this);
  std::string text;
  for (const std::int32_t token : tokens) text += stream.push(token);
  return text + stream.finish();
}

Wording::Stream::Stream(const Wording& wording)
    : targets_(wording.features_.targets.get()),
      decoder_(wording.tokenizer_, /*continued=*/!wording.chat_format_) {}

std::string Wording::Stream::push(std::int32_t token) {
  if (targets_ == nullptr) return decoder_.push(token);
  tokens_.push_back(token);
  const std::string text = targets_->decode(tokens_);
  // U+FFFD at the end may be the start of a character.
  if (text.ends_with("\uFFFD")) return "";
  return text.substr(std::exchange(given_bytes_, text.size()));
}

std::string Wording::Stream::finish() {
  return targets_ == nullptr ? decoder_.finish() : targets_->decode(tokens_).substr(given_bytes_);
}

}  // namespace troupe::training
