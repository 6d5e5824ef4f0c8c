#include "data/text/file_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <utility>

#include "core/error.h"
#include "data/token_file.h"

namespace troupe::data {
namespace {

/// Training on the bytes of such files would run, and learn nothing of their contents.
constexpr std::array<std::string_view, 14> kUnreadExtensions = {
    ".7z",  ".arrow", ".bz2", ".docx", ".lz4",  ".npy", ".npz",
    ".pdf", ".pt",    ".tar", ".tgz",  ".xlsx", ".xz",  ".zip"};

[[noreturn]] void refuse(const Path& file, std::string_view fault) {
  throw InputError(fmt::format("{:?} {}", file.native(), fault));
}

std::string bytes_at(const ReadableFile& file, std::int64_t offset, std::size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(file.read_at(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

}  // namespace

FileHead::FileHead(FileSystem& fs, Path file) : path(std::move(file)) {
  constexpr std::size_t kStartBytes = 512;
  constexpr std::string_view kParquet = "PAR1";
  const auto status = fs.status(path);
  if (!status || status->kind != FileKind::kFile) refuse(path, "is not a regular file");
  const auto contents = fs.open(path, Access::kBuffered);
  size = contents->size();
  start = bytes_at(*contents, 0, kStartBytes);
  packing = packing_of(path, start);
  is_marked_as_parquet =
      start.starts_with(kParquet) &&
      bytes_at(*contents, size - std::ssize(kParquet), kParquet.size()) == kParquet;
}

std::string FileHead::extension() const {
  const Path name = boost::to_lower_copy(path.filename().native(), std::locale::classic());
  const Path last = name.extension();
  return last.native() == ".gz" || last.native() == ".zst" ? name.stem().extension() : last;
}

FileFormat format_of(const FileHead& file) {
  if (starts_like_shard(file.start)) return FileFormat::kTokenShard;
  const bool packed = file.packing != Packing::kNone;
  const std::string extension = file.extension();
  if (extension == ".parquet" || file.is_marked_as_parquet) {
    refuse(file.path,
           "is Parquet, which is not read; convert it to JSON Lines first, as with: "
           "duckdb -c \"COPY (FROM 'in.parquet') TO 'out.jsonl'\"");
  }
  if (extension == ".bin") {
    refuse(file.path, packed
                          ? "is packed; a token shard must be unpacked first"
                          : "lacks the header of an llm.c token shard; if it is text, end its name "
                            "in .txt");
  }
  if (std::ranges::count(kUnreadExtensions, extension) > 0) {
    refuse(file.path, "is neither plain text nor an llm.c token shard; unpack or convert it first");
  }
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") {
    return FileFormat::kJsonLines;
  }
  return extension == ".tsv" ? FileFormat::kPairs : FileFormat::kText;
}

}  // namespace troupe::data
