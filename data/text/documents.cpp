#include "data/text/documents.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/json_tree.h"
#include "data/text/line_reader.h"
#include "data/text/unicode.h"

namespace troupe::data {
namespace {

/// Parses what stands at `offset` of `file`.
Json parse_json(FileSystem& fs, const Path& file, std::int64_t offset, std::string_view text,
                bool whole_line) {
  try {
    return Json::parse(text);
  } catch (const InputError& error) {
    if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
      refuse_at(fs, file, offset, not_utf8(text, valid));
    }
    refuse_at(fs, file, offset, whole_line ? error.what() : "not JSON");
  }
}

void check_start(FileSystem& fs, const Path& file, std::int64_t offset, std::string_view line) {
  try {
    check_starts_object(line_content(line));
  } catch (const InputError& error) {
    refuse_at(fs, file, offset, error.what());
  }
}

/// As text, the model would learn the braces and the escapes, and the questions with the answers.
void check_not_misnamed(TextReader& reader) {
  constexpr std::size_t kMostLookedAt = 1 << 20;
  if (!line_content(reader.view(0, 4)).starts_with('{')) return;
  const std::string_view start = reader.view(0, kMostLookedAt).substr(0, kMostLookedAt);
  Json first;
  try {
    first = Json::parse(line_content(start.substr(0, line_size(start))));
  } catch (const InputError&) {
    return;
  }
  if (first["text"].is_null() && first["messages"].is_null() && first["completion"].is_null()) {
    return;
  }
  refuse_line(reader.path(), 1, "this is JSON Lines, but not named so; end its name in .jsonl");
}

const std::string& text_of(FileSystem& fs, const Path& file, std::int64_t offset,
                           const Json& line) {
  const auto count = std::ranges::count(line.items, std::string_view("text"), &Json::key);
  if (count > 1) refuse_at(fs, file, offset, R"(it has "text" twice)");
  if (count == 0) refuse_at(fs, file, offset, R"(it is not an object with a "text")");
  if (!line["text"].is_string()) refuse_at(fs, file, offset, R"(its "text" is not a string)");
  return line["text"].text;
}

/// How much of a JSON string's contents, from the start of `raw`, can be decoded alone: up to its
/// closing quote, the line's end, or the first boundary between characters after `enough`.
std::size_t decodable_size(std::string_view raw, std::size_t enough) {
  std::size_t at = 0;
  while (at < raw.size() && raw[at] != '"' && raw[at] != '\n' && raw[at] != '\r') {
    const std::string_view next = raw.substr(at, 6);
    const bool is_code = next.size() == 6 && next.starts_with("\\u");
    const bool is_low_surrogate = is_code && (next[2] | 0x20) == 'd' && (next[3] | 0x20) >= 'c';
    if (at >= enough && !is_low_surrogate && !is_continuation(raw[at])) break;
    at += is_code ? 6 : raw[at] == '\\' ? 2 : 1;
  }
  return std::min(at, raw.size());
}

/// Follows a JSON line byte by byte, just far enough to tell where the string of its `text` opens.
class TextFinder {
 public:
  /// Whether `byte` is that opening quote.
  bool opens_text(char byte) {
    if (!in_string_ && (byte == ' ' || byte == '\t')) return false;
    recent_ = recent_.substr(recent_.size() < kOpening.size() + 1 ? 0 : 1) + byte;
    if (std::exchange(escaped_, in_string_ && !escaped_ && byte == '\\')) return false;
    if (byte == '"') in_string_ = !in_string_;
    if (!in_string_) depth_ += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    return in_string_ && depth_ == 1 && recent_.ends_with(kOpening) &&
           (recent_.front() == '{' || recent_.front() == ',');
  }

 private:
  static constexpr std::string_view kOpening = R"("text":")";

  std::string recent_;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace

SourceFile describe_source(FileSystem& fs, const Path& file) {
  const FileHead head(fs, file);
  const FileFormat format = format_of(head);
  if (format != FileFormat::kText && format != FileFormat::kJsonLines) {
    throw InputError(
        fmt::format("{:?} {}, not text or JSON Lines with \"text\"", file.native(),
                    format == FileFormat::kPairs ? "holds pairs" : "is a token shard"));
  }
  return {file, format, head.packing != Packing::kNone, head.size};
}

DocumentReader::DocumentReader(FileSystem& fs, const SourceFile& file, Tokenizer tokenizer)
    : fs_(fs), file_(file), tokenizer_(std::move(tokenizer)), reader_(fs, file.path) {
  if (!tokenizer_.is_bytes() || file.format != FileFormat::kText) {
    check_not_utf16(file.path, reader_.view(0, 4));
  }
  if (!tokenizer_.is_bytes() && file.format == FileFormat::kText) check_not_misnamed(reader_);
}

bool DocumentReader::read(Range range, const Emit& emit) {
  if (range.begin > 0 && reader_.view(range.begin, 1).empty()) return false;
  if (file_.format == FileFormat::kText) {
    read_text(range, emit);
  } else {
    read_lines(range, emit);
  }
  return true;
}

void DocumentReader::read_text(Range range, const Emit& emit) {
  bool starts = range.begin == 0;
  std::int64_t at = starts ? 0 : cut_from(range.begin);
  if (starts && !tokenizer_.is_bytes() && reader_.view(0, 4).starts_with(kByteOrderMark)) {
    at = std::ssize(kByteOrderMark);
  }
  while (starts || (at < range.end && !reader_.view(at, 1).empty())) {
    const std::size_t wanted = std::min<std::size_t>(kFragmentBytes, range.end - at);
    std::string bytes(reader_.view(at, wanted).substr(0, wanted));
    std::int64_t end = at + std::ssize(bytes);
    const std::int64_t rest = cut_from(end) - end;
    bytes += reader_.view(end, rest).substr(0, rest);
    end += rest;
    emit({&file_, at, std::move(bytes), false, starts, reader_.view(end, 1).empty()});
    starts = false;
    at = end;
  }
}

/// The first cut from `offset` on, or the end of the file. Every reader finds the same one.
std::int64_t DocumentReader::cut_from(std::int64_t offset) {
  const auto margin = static_cast<std::int64_t>(tokenizer_.cut_margin());
  const std::int64_t base = std::max<std::int64_t>(offset - margin, 0);
  std::int64_t from = offset - base;
  while (from <= static_cast<std::int64_t>(kMaxUncutBytes)) {
    const std::int64_t wanted = from + 2 * margin + 1024;
    const std::string_view text = reader_.view(base, wanted);
    if (const auto cut = tokenizer_.find_cut(text, from)) {
      return base + static_cast<std::int64_t>(*cut);
    }
    if (std::ssize(text) < wanted) return base + std::ssize(text);
    from = std::ssize(text) - margin;
  }
  refuse_uncut(offset);
}

void DocumentReader::read_lines(Range range, const Emit& emit) {
  std::int64_t at =
      range.begin == 0 ? 0 : reader_.find_line_end(range.begin - 1, range.end, false) + 1;
  while (at < range.end) {
    // Takes the lines that start before `last` or at it, if they all end within the window.
    const std::size_t last = std::min<std::size_t>(kFragmentBytes, range.end - at) - 1;
    const std::string_view text = reader_.view(at, 2 * kFragmentBytes);
    if (text.empty()) return;
    std::size_t end = std::min(last, text.size());
    end += line_size(text.substr(end));
    if (end >= 2 * kFragmentBytes) end = text.find_last_of("\r\n", last);
    if (end == std::string_view::npos) {
      at = read_long_line(at, emit) + 1;
    } else {
      emit({&file_, at, std::string(text.substr(0, end)), true});
      at += static_cast<std::int64_t>(end) + 1;
    }
  }
}

std::int64_t DocumentReader::read_long_line(std::int64_t start, const Emit& emit) {
  check_start(fs_, file_.path, start, reader_.view(start, 8).substr(0, 8));
  std::string rest;
  TextFinder finder;
  bool streamed = false;
  std::int64_t at = start;
  while (true) {
    const std::string_view next = reader_.view(at, 1).substr(0, 1);
    if (line_size(next) == 0) break;
    rest += next;
    ++at;
    if (std::ssize(rest) > LineReader::kMaxLineBytes) {
      refuse_at(fs_, file_.path, start,
                fmt::format("the line has more than {} MiB beside its text",
                            LineReader::kMaxLineBytes >> 20));
    }
    if (!streamed && finder.opens_text(rest.back())) {
      at = read_long_string(at, emit);
      streamed = true;
    }
  }
  if (streamed) {
    text_of(fs_, file_.path, start, parse_json(fs_, file_.path, start, rest, false));
  } else {
    emit({&file_, start, std::move(rest), true});
  }
  return at;
}

std::int64_t DocumentReader::read_long_string(std::int64_t at, const Emit& emit) {
  const std::int64_t start = at;
  std::string text;
  std::size_t searched = kFragmentBytes / 2;
  bool starts = true;
  while (true) {
    const std::string_view raw = reader_.view(at, kFragmentBytes + 16);
    const std::size_t size = decodable_size(raw, kFragmentBytes);
    if (size == 0) break;
    const std::string quoted = fmt::format("\"{}\"", raw.substr(0, size));
    text += parse_json(fs_, file_.path, start, quoted, false).text;
    at += static_cast<std::int64_t>(size);
    while (const auto cut = tokenizer_.find_cut(text, searched)) {
      emit({&file_, start, text.substr(0, *cut), false, std::exchange(starts, false), false});
      text.erase(0, *cut);
      searched = kFragmentBytes / 2;
    }
    if (text.size() > kMaxUncutBytes) refuse_uncut(start);
    searched = std::max(searched + tokenizer_.cut_margin(), text.size()) - tokenizer_.cut_margin();
  }
  emit({&file_, start, std::move(text), false, starts, true});
  return at;
}

void DocumentReader::refuse_uncut(std::int64_t offset) {
  refuse_at(fs_, file_.path, offset,
            fmt::format("more than {} MiB go by with no break between words, which is too much to "
                        "tokenize at once",
                        kMaxUncutBytes >> 20));
}

void encode_fragment(FileSystem& fs, const Fragment& fragment, const Tokenizer& tokenizer,
                     bool plain, TokenIds& ids, const std::function<void()>& end_document) {
  const Path& path = fragment.file->path;
  const auto encode = [&](std::string_view text, bool starts, bool ends) {
    if (starts) ids.insert(ids.end(), tokenizer.prefix().begin(), tokenizer.prefix().end());
    try {
      tokenizer.encode(text, {.plain = plain, .continued = !starts}, ids);
    } catch (const InputError&) {
      const std::size_t valid = valid_utf8_size(text);
      if (valid == text.size()) throw;
      refuse_at(fs, path, fragment.offset + static_cast<std::int64_t>(valid),
                not_utf8(text, valid));
    }
    if (!ends) return;
    ids.insert(ids.end(), tokenizer.suffix().begin(), tokenizer.suffix().end());
    end_document();
  };
  if (!fragment.is_lines) {
    encode(fragment.bytes, fragment.starts, fragment.ends);
    return;
  }
  for (std::size_t at = 0; at < fragment.bytes.size();) {
    const std::int64_t offset = fragment.offset + static_cast<std::int64_t>(at);
    const std::string_view rest = std::string_view(fragment.bytes).substr(at);
    const std::size_t size = line_size(rest);
    at += size + 1;
    const std::string_view line = line_content(rest.substr(0, size));
    if (line.empty()) continue;
    check_start(fs, path, offset, line);
    encode(text_of(fs, path, offset, parse_json(fs, path, offset, line, true)), true, true);
  }
}

}  // namespace troupe::data
