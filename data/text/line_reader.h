#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "core/file_system.h"

namespace troupe::data {

class TextReader;

struct Line {
  /// Valid UTF-8, without its line end. It lasts until the next line is read.
  std::string_view text;
  /// From 1, as an editor counts.
  std::int64_t number = 0;
};

/// Streams the lines of a file, which may be packed with gzip or Zstandard. Lines end in LF, CRLF,
/// CR or the end of the file. A byte-order mark and lines of only spaces and tabs are left out.
/// From a pipe or a terminal, each line is returned as soon as its end arrives.
class LineReader {
 public:
  static constexpr std::int64_t kMaxLineBytes = 64 << 20;

  LineReader(FileSystem& fs, const Path& file);
  ~LineReader();

  /// Nothing at the end. Throws InputError, with the file and the line, for UTF-16, invalid UTF-8,
  /// a line over the limit, and a packed file that is cut short or damaged.
  std::optional<Line> next();

 private:
  std::unique_ptr<TextReader> reader_;
  std::int64_t offset_ = 0;
  std::int64_t number_ = 0;
  bool after_return_ = false;
};

/// For a line of JSON Lines, or its start. Throws InputError, with a way to convert the file, if it
/// is that of a list or of an object that is spread over several lines.
void check_starts_object(std::string_view line);

/// Throws InputError that reads: "chats.jsonl", line 12: `fault`.
[[noreturn]] void refuse_line(const Path& file, std::int64_t number, std::string_view fault);

}  // namespace troupe::data
