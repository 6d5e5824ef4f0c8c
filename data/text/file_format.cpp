#include "data/text/file_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>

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

std::string four_bytes_at(const ReadableFile& file, std::int64_t offset) {
  std::string bytes(4, '\0');
  bytes.resize(file.read_at(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

}  // namespace

FileFormat format_of(FileSystem& fs, const Path& file) {
  const auto status = fs.status(file);
  if (!status || status->kind != FileKind::kFile) refuse(file, "is not a regular file");
  const auto contents = fs.open(file, Access::kBuffered);
  const std::string start = four_bytes_at(*contents, 0);
  if (starts_like_shard(start)) return FileFormat::kTokenShard;

  const Path name = boost::to_lower_copy(file.filename().native());
  const bool packed = name.extension() == ".gz" || name.extension() == ".zst";
  const std::string extension = (packed ? name.stem() : name).extension();
  if (extension == ".parquet" ||
      (start == "PAR1" && four_bytes_at(*contents, contents->size() - 4) == start)) {
    refuse(file,
           "is Parquet, which is not read; convert it to JSON Lines first, as with: "
           "duckdb -c \"COPY (FROM 'in.parquet') TO 'out.jsonl'\"");
  }
  if (extension == ".bin") {
    refuse(file, packed ? "is packed; a token shard must be unpacked first"
                        : "lacks the header of an llm.c token shard; if it is text, end its name "
                          "in .txt");
  }
  if (std::ranges::count(kUnreadExtensions, extension) > 0) {
    refuse(file, "is neither plain text nor an llm.c token shard; unpack or convert it first");
  }
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") {
    return FileFormat::kJsonLines;
  }
  return extension == ".tsv" ? FileFormat::kPairs : FileFormat::kText;
}

}  // namespace troupe::data
