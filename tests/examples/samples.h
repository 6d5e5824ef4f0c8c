// Small files of examples, and ways to look at the batches that they make.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include <string>
#include <vector>

#include "core/error.h"
#include "data/dataset.h"
#include "data/example_records.h"
#include "tests/support/scratch_dir.h"

namespace troupe::data {

inline std::string fixture(const std::string& name) {
  return Path(TROUPE_EXAMPLES_TESTS) / "fixtures" / name;
}

inline std::string write_gzip(const Path& file, const std::string& contents) {
  gzFile packed = gzopen(file.c_str(), "wb");
  gzwrite(packed, contents.data(), contents.size());
  gzclose(packed);
  return file;
}

inline std::string completion(const std::string& prompt, const std::string& answer) {
  return fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", prompt, answer);
}

/// Lines of unequal length, as `line` writes a prompt and its answer.
template <class Line>
std::string unequal_lines(int count, const Line& line) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += line(std::string(1 + i * 7 % 11, 'q') + std::to_string(i),
                 std::string(1 + i * 5 % 13, static_cast<char>('a' + i % 26)));
  }
  return text;
}

inline std::string unequal_completions(int count) { return unequal_lines(count, completion); }

inline std::string unequal_pairs(int count) {
  return unequal_lines(count, [](const std::string& source, const std::string& target) {
    return fmt::format("{}\t{}\n", source, target);
  });
}

/// A tokenizer of the 256 bytes, then <|im_start|> and <|im_end|>, with a ChatML template.
inline std::string write_chat_tokenizer(const ScratchDir& dir) {
  std::vector<std::string> vocab;
  int stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    vocab.push_back(fmt::format(R"("\u{:04x}": {})", is_visible ? byte : stand_in++, byte));
  }
  dir.write("tokenizer/tokenizer.json",
            R"({"added_tokens": [{"id": 256, "content": "<|im_start|>", "special": true},
                                 {"id": 257, "content": "<|im_end|>", "special": true}],
                "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                "decoder": {"type": "ByteLevel"},
                "model": {"type": "BPE", "merges": [], "vocab": {)" +
                fmt::to_string(fmt::join(vocab, ",")) + "}}}");
  dir.write("tokenizer/tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
  dir.write("tokenizer/chat_template.jinja",
            "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\n' + "
            "message['content'] + '<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %}"
            "{{ '<|im_start|>assistant\n' }}{% endif %}");
  return dir / "tokenizer";
}

inline std::vector<Pair> pairs_in(const std::vector<Path>& files) {
  std::vector<Pair> pairs;
  for (const Path& file : files) {
    read_records(local_file_system(), file,
                 [&](const Pair& pair, std::int64_t /*offset*/) { pairs.push_back(pair); });
  }
  return pairs;
}

class WithExamples : public testing::Test {
 protected:
  /// A model with an encoder is called "seq2seq".
  Dataset open(DatasetOptions options) {
    if (options.seq_len == 0) options.seq_len = 64;
    if (options.dir.empty()) options.dir = cache_;
    options.model = options.has_encoder ? "seq2seq" : "decoder";
    return {fs_, options};
  }

  std::string refusal(const DatasetOptions& options) {
    try {
      open(options);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  static Batch whole(const BatchSource& source) { return source.read(0, {0, source.row_count()}); }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
  Path cache_ = dir_ / "run/data";
};

}  // namespace troupe::data
