// Reads documents, which are whole text files or the `text` of JSON lines, as fragments of bounded
// size that can be tokenized apart from each other.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "core/shape.h"
#include "data/text/file_format.h"
#include "data/text/text_reader.h"
#include "data/text/tokenizer.h"

namespace troupe::data {

struct SourceFile {
  Path path;
  FileFormat format = FileFormat::kText;
  bool packed = false;
  /// As stored.
  std::int64_t size = 0;
};

/// Throws InputError unless `file` is text or JSON Lines.
SourceFile describe_source(FileSystem& fs, const Path& file);

struct Fragment {
  const SourceFile* file = nullptr;
  /// Where it stands in the unpacked file, for messages.
  std::int64_t offset = 0;
  std::string bytes;
  /// Whole JSON lines that are yet to be parsed, rather than a part of one document's text.
  bool is_lines = false;
  bool starts = true;
  bool ends = true;
};

inline constexpr std::size_t kFragmentBytes = 128 << 10;
inline constexpr Range kWholeFile{0, std::numeric_limits<std::int64_t>::max() / 2};

/// Its functions throw InputError with the file and the line.
class DocumentReader {
 public:
  /// The most text that may go by with no place to cut it, such as the end of a word.
  static constexpr std::size_t kMaxUncutBytes = 16 << 20;

  using Emit = std::function<void(Fragment)>;

  /// `file` must outlive the fragments.
  DocumentReader(FileSystem& fs, const SourceFile& file, Tokenizer tokenizer);

  /// Emits the fragments that start in `range` of the unpacked file. Ranges that tile the file give
  /// each token once. Returns false if the file ends before a range that does not start at 0.
  bool read(Range range, const Emit& emit);

 private:
  void read_text(Range range, const Emit& emit);
  std::int64_t cut_from(std::int64_t offset);
  void read_lines(Range range, const Emit& emit);
  /// Returns where the line ends.
  std::int64_t read_long_line(std::int64_t start, const Emit& emit);
  /// Emits the JSON string whose contents start at `at`, and returns where its closing quote is.
  std::int64_t read_long_string(std::int64_t at, const Emit& emit);
  [[noreturn]] void refuse_uncut(std::int64_t offset);

  FileSystem& fs_;
  const SourceFile& file_;
  Tokenizer tokenizer_;
  TextReader reader_;
};

/// Appends the ids of `fragment`, framed as its model likes them, and calls `end_document` where a
/// document ends. Throws InputError with the file and the line. Threads may call it at once.
void encode_fragment(FileSystem& fs, const Fragment& fragment, const Tokenizer& tokenizer,
                     bool plain, TokenIds& ids, const std::function<void()>& end_document);

}  // namespace troupe::data
