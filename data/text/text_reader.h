#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "data/text/input_file.h"

namespace troupe::data {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

/// A window that slides over a file's unpacked bytes. Going back more than a few pages starts the
/// file again.
class TextReader {
 public:
  TextReader(FileSystem& fs, Path file);

  [[nodiscard]] const Path& path() const { return path_; }

  /// The bytes from `offset` on: at least `size` of them, unless the file ends first. They last
  /// until the next call.
  std::string_view view(std::int64_t offset, std::size_t size);

  /// The first CR or LF from `offset` on, else the end of the file, but at most `limit`. With
  /// `keep`, all that it passes stays in the window.
  std::int64_t find_line_end(std::int64_t offset, std::int64_t limit, bool keep);

 private:
  FileSystem& fs_;
  Path path_;
  std::unique_ptr<InputFile> input_;
  bool ended_ = false;
  std::string window_;
  std::int64_t window_offset_ = 0;
};

/// The position of the first CR or LF, or the size.
std::size_t line_size(std::string_view text);

/// `line` without a byte-order mark, which joined files have on later lines too. Empty if only
/// spaces and tabs are left.
std::string_view line_content(std::string_view line);

/// Throws InputError if `start`, a file's first bytes, are those of UTF-16 or UTF-32.
void check_not_utf16(const Path& file, std::string_view start);

/// What to say about `text`, whose byte at `at` is not UTF-8.
std::string not_utf8(std::string_view text, std::size_t at);

/// Like `refuse_line`, for the line that holds the byte at `offset`. Reads the file up to there.
[[noreturn]] void refuse_at(FileSystem& fs, const Path& file, std::int64_t offset,
                            std::string_view fault);

}  // namespace troupe::data
