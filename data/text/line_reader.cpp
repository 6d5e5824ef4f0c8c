#include "data/text/line_reader.h"

#include <fmt/format.h>

#include "core/error.h"
#include "data/text/text_reader.h"
#include "data/text/unicode.h"

namespace troupe::data {

LineReader::LineReader(FileSystem& fs, const Path& file)
    : reader_(std::make_unique<TextReader>(fs, file)) {}

LineReader::~LineReader() = default;

std::optional<Line> LineReader::next() {
  while (true) {
    if (after_return_ && reader_->view(offset_, 1).starts_with('\n')) ++offset_;
    const std::int64_t size =
        reader_->find_line_end(offset_, offset_ + kMaxLineBytes + 1, true) - offset_;
    const std::string_view ahead = reader_->view(offset_, size + 1);
    if (ahead.empty()) return std::nullopt;
    if (++number_ == 1) check_not_utf16(reader_->path(), ahead);
    if (size > kMaxLineBytes) {
      refuse_line(reader_->path(), number_,
                  fmt::format("the line is longer than {} MiB", kMaxLineBytes >> 20));
    }
    after_return_ = ahead.substr(size).starts_with('\r');
    offset_ += size + 1;
    const std::string_view text = line_content(ahead.substr(0, size));
    if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
      refuse_line(reader_->path(), number_, not_utf8(text, valid));
    }
    if (!text.empty()) return Line{text, number_};
  }
}

void check_starts_object(std::string_view line) {
  if (line.starts_with('[')) {
    throw InputError(
        "this starts a JSON list, but each line must hold one object; `jq -c '.[]'` converts such "
        "a file");
  }
  if (line == "{") {
    throw InputError(
        "this object goes on in the next line, but each line must hold a whole one; `jq -c .` "
        "converts such a file");
  }
}

void refuse_line(const Path& file, std::int64_t number, std::string_view fault) {
  throw InputError(fmt::format("{:?}, line {}: {}", file.native(), number, fault));
}

}  // namespace troupe::data
