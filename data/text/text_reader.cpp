#include "data/text/text_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "data/text/line_reader.h"

namespace troupe::data {
namespace {

constexpr std::int64_t kReadBytes = 64 << 10;
constexpr std::int64_t kHistoryBytes = 16 << 10;

}  // namespace

TextReader::TextReader(FileSystem& fs, Path file)
    : fs_(fs), path_(std::move(file)), input_(open_input(fs, path_)) {}

std::string_view TextReader::view(std::int64_t offset, std::size_t size) {
  if (offset < window_offset_) {
    input_ = open_input(fs_, path_);
    ended_ = false;
    window_.clear();
    window_offset_ = 0;
  }
  const std::int64_t end = offset + static_cast<std::int64_t>(size);
  while (!ended_ && window_offset_ + std::ssize(window_) < end) {
    if (const std::int64_t stale = offset - kHistoryBytes - window_offset_; stale > 0) {
      if (stale > std::ssize(window_)) input_->skip(stale - std::ssize(window_));
      window_.erase(0, stale);
      window_offset_ += stale;
    }
    const std::size_t held = window_.size();
    window_.resize(held + kReadBytes);
    window_.resize(held + input_->read(std::span(window_).subspan(held)));
    ended_ = window_.size() == held;
  }
  return std::string_view(window_).substr(std::min(offset - window_offset_, std::ssize(window_)));
}

std::int64_t TextReader::find_line_end(std::int64_t offset, std::int64_t limit, bool keep) {
  std::int64_t at = offset;
  while (at < limit) {
    const std::size_t passed = keep ? at - offset : 0;
    const std::string_view text = view(keep ? offset : at, passed + 1).substr(passed);
    const std::size_t size = line_size(text);
    at += static_cast<std::int64_t>(size);
    if (size < text.size() || text.empty()) break;
  }
  return std::min(at, limit);
}

std::size_t line_size(std::string_view text) {
  // In steps, so that a file with only one kind of line end is not searched far for the other.
  constexpr std::size_t kStep = 1024;
  for (std::size_t at = 0; at < text.size(); at += kStep) {
    const std::string_view part = text.substr(at, kStep);
    const std::size_t feed = part.find('\n');
    const std::size_t end = std::min(feed, part.substr(0, feed).find('\r'));
    if (end != std::string_view::npos) return at + end;
  }
  return text.size();
}

std::string_view line_content(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line.find_first_not_of(" \t") == std::string_view::npos ? "" : line;
}

void check_not_utf16(const Path& file, std::string_view start) {
  const bool marked = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  const auto has_zeros_from = [&](std::size_t at) {
    return start.size() >= 4 && start[at] == '\0' && start[at + 2] == '\0';
  };
  if (!marked && !has_zeros_from(0) && !has_zeros_from(1)) return;
  refuse_line(file, 1,
              "this is UTF-16 or UTF-32; save the file as UTF-8, or convert it with "
              "`iconv -f UTF-16 -t UTF-8`");
}

std::string not_utf8(std::string_view text, std::size_t at) {
  return fmt::format(
      "the byte 0x{:02X} is not UTF-8; save the file as UTF-8, or convert it with iconv",
      static_cast<std::uint8_t>(text[at]));
}

void refuse_at(FileSystem& fs, const Path& file, std::int64_t offset, std::string_view fault) {
  TextReader reader(fs, file);
  std::int64_t number = 1;
  for (std::int64_t at = 0; (at = reader.find_line_end(at, offset, false)) < offset; ++at) {
    const std::string_view end = reader.view(at, 2);
    if (end.empty()) break;
    if (!end.starts_with("\r\n")) ++number;
  }
  refuse_line(file, number, fault);
}

}  // namespace troupe::data
