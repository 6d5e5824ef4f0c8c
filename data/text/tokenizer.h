// Text to token ids and back, with the ids that Hugging Face's `tokenizers` library gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.h"

namespace troupe::data {

using TokenIds = std::vector<std::int32_t>;

/// The name of the tokenizer whose 256 tokens are the bytes.
inline constexpr std::string_view kBytesTokenizer = "bytes";

struct EncodeOptions {
  /// Adds the tokens that the model puts around a text: T5's </s>, or Llama's first token.
  bool framed = false;
  /// Text that spells a special token, such as "<|endoftext|>", stays text instead of becoming it.
  bool plain = false;
  /// The text goes on from a cut that `Tokenizer::find_cut` chose.
  bool continued = false;
};

struct TokenizerFile {
  /// A bare name, as transformers expects it in a model's folder.
  std::string name;
  std::string contents;
};

/// Copies share their tables, and any number of threads may use one at a time.
class Tokenizer {
 public:
  /// The `bytes` tokenizer.
  Tokenizer();
  /// `source` is `bytes`, a model's folder, a tokenizer.json or a SentencePiece model.
  /// Throws InputError that names what is missing, broken or not implemented.
  Tokenizer(FileSystem& fs, const std::string& source);
  /// From what `files` returned. Throws InputError as above, calling the tokenizer `name`.
  Tokenizer(std::vector<TokenizerFile> files, const std::string& name);

  /// Throws InputError for text that is not UTF-8, unless this is `bytes`.
  [[nodiscard]] TokenIds encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Appends to `ids`.
  void encode(std::string_view text, const EncodeOptions& options, TokenIds& ids) const;

  /// Always UTF-8: bytes that form no character become U+FFFD. An id with no token, as in the
  /// padding of a model's vocabulary, gives nothing.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> ids,
                                   bool keep_special = false) const;

  /// One more than the largest id. A model's vocabulary may be larger.
  [[nodiscard]] std::int64_t vocab() const;
  [[nodiscard]] bool is_bytes() const;
  /// As it was given, for messages.
  [[nodiscard]] const std::string& name() const;

  /// The id of a token that is matched whole in text, such as "<|im_end|>" or "<extra_id_0>".
  [[nodiscard]] std::optional<std::int32_t> added_token(std::string_view text) const;
  /// What ends a document or an answer. `bytes` has none.
  [[nodiscard]] std::optional<std::int32_t> end_of_text() const;
  /// What generation stops at: `end_of_text`, and the model's other end tokens. Sorted.
  [[nodiscard]] const TokenIds& stop_tokens() const;
  /// What `EncodeOptions::framed` puts before and after a text.
  [[nodiscard]] const TokenIds& prefix() const;
  [[nodiscard]] const TokenIds& suffix() const;

  /// Sixteen hexadecimal digits, or "bytes". It covers the tokens and the rules that cut text into
  /// them, but not the files' layout, the stop tokens or the chat template.
  [[nodiscard]] const std::string& fingerprint() const;

  /// What a folder needs in order to be opened as this tokenizer, here and by transformers, with
  /// its chat template and stop tokens. None for `bytes`. The model's config.json is not among
  /// them: where only it names the stop tokens, a generation_config.json is made of them.
  [[nodiscard]] const std::vector<TokenizerFile>& files() const;

  /// The first place from `from` on where `text` can be cut so that the ids of the two sides, the
  /// second one `continued`, are those of the whole, whatever comes before and after `text`.
  /// It looks at `cut_margin` bytes on either side, so it finds none that near to either end.
  [[nodiscard]] std::optional<std::size_t> find_cut(std::string_view text, std::size_t from) const;
  [[nodiscard]] std::size_t cut_margin() const;

 private:
  friend class StreamDecoder;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// Whether `folder` holds a tokenizer.json or a SentencePiece model.
bool has_tokenizer(FileSystem& fs, const Path& folder);

/// Decodes token by token. Its results, joined, are those of `Tokenizer::decode`.
class StreamDecoder {
 public:
  /// With `continued` the tokens follow a prompt, so the first one keeps its leading space.
  explicit StreamDecoder(Tokenizer tokenizer, bool continued = false, bool keep_special = false);

  /// The whole characters that `id` completes.
  std::string push(std::int32_t id);
  /// U+FFFD if the last character is unfinished, or nothing.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool started_;
  bool keep_special_;
  std::string pending_;
};

}  // namespace troupe::data
