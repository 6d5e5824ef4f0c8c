#pragma once

#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <functional>
#include <random>
#include <string>

#include "core/error.h"
#include "data/text/tokenizer.h"
#include "data/text/tokenizer_rules.h"

namespace troupe::data {

inline constexpr std::int32_t kThe = 258;
inline constexpr std::int32_t kEndOfText = 259;

/// A tokenizer.json in GPT-2's style: the bytes are their own ids, and three merges make " the".
inline std::string tiny_tokenizer_json() {
  std::string vocab;
  for (int byte = 0; byte < 256; ++byte) {
    vocab += fmt::format(R"("\u{:04x}": {}, )", std::uint32_t{byte_alphabet()[byte]}, byte);
  }
  std::string added;
  int id = kEndOfText;
  for (const char* text : {"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) {
    added += fmt::format(R"(, {{"id": {}, "content": "{}", "special": true}})", id++, text);
  }
  return R"({"added_tokens": [)" + added.substr(2) + R"(], "normalizer": null,
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "post_processor": null, "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "dropout": null, "merges": ["Ġ t", "h e", "Ġt he"],
              "vocab": {)" +
         vocab + R"("Ġt": 256, "he": 257, "Ġthe": 258}}})";
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

inline Tokenizer tiny_tokenizer(const std::string& json = tiny_tokenizer_json()) {
  return {{{"tokenizer.json", json}}, "tiny"};
}

/// The same size and the same kind, with one merge less.
inline std::string other_tokenizer_json() {
  return replaced(tiny_tokenizer_json(), R"(, "Ġt he")", "");
}

/// One line with no quote or backslash.
inline std::string random_words(std::size_t size, unsigned seed = 0) {
  const std::array words = {" the", " then", "he",  "  ", " café",        "世界",
                            "😀",   "'s",    " 42", ".",  "<|endoftext|>"};
  std::mt19937 dice(seed);
  std::string text;
  while (text.size() < size) text += words.at(dice() % words.size());
  return text;
}

inline std::string zstandard(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  ZSTD_CCtx* context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  packed.resize(ZSTD_compress2(context, packed.data(), packed.size(), text.data(), text.size()));
  ZSTD_freeCCtx(context);
  return packed;
}

inline std::string gzip(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

/// The message of the InputError that `work` throws.
inline std::string refusal_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace troupe::data
