#include "data/token_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/error.h"

namespace troupe::data {
namespace {

static_assert(std::endian::native == std::endian::little, "shards are read in place");

struct ShardKind {
  std::uint32_t magic;
  std::uint32_t version;
  TokenFormat format;
};

constexpr TokenFormat kText{"plain text", 1, 256};
constexpr std::array kShardKinds = {ShardKind{20240520, 1, {"a GPT-2 token shard", 2, 50257}},
                                    ShardKind{20240801, 7, {"a Llama 3 token shard", 4, 128256}}};
/// A shard's header is 256 words: the magic number, the version, the token count and zeros.
constexpr std::int64_t kHeaderBytes = 1024;

/// Training on the bytes of such files would run, and learn nothing of their contents.
constexpr std::array<std::string_view, 10> kUnreadExtensions = {
    ".arrow", ".bz2", ".gz", ".npy", ".npz", ".parquet", ".pt", ".xz", ".zip", ".zst"};

template <class Word>
Word word_at(std::span<const std::byte> bytes, std::size_t index) {
  Word word = 0;
  std::memcpy(&word, bytes.data() + index * sizeof(Word), sizeof(Word));
  return word;
}

/// Returns the largest token.
template <class Word>
std::uint32_t widen(std::span<const std::byte> from, std::span<std::int32_t> to) {
  std::uint32_t largest = 0;
  for (std::size_t i = 0; i < to.size(); ++i) {
    const std::uint32_t token = word_at<Word>(from, i);
    largest = std::max(largest, token);
    to[i] = static_cast<std::int32_t>(token);
  }
  return largest;
}

[[noreturn]] void refuse(const Path& path, const std::string& fault) {
  throw InputError(fmt::format("{:?} {}", path.native(), fault));
}

const ShardKind* shard_kind_of(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(std::uint32_t)) return nullptr;
  const auto* kind =
      std::ranges::find(kShardKinds, word_at<std::uint32_t>(bytes, 0), &ShardKind::magic);
  return kind == kShardKinds.end() ? nullptr : kind;
}

void check_shard(const Path& path, const ShardKind& kind, std::span<const std::byte> bytes) {
  if (std::ssize(bytes) < kHeaderBytes) refuse(path, "is cut short within its header");
  if (const auto version = word_at<std::uint32_t>(bytes, 1); version != kind.version) {
    refuse(path, fmt::format("is {} of version {}; only version {} is known", kind.format.name,
                             version, kind.version));
  }
  const std::int64_t count = word_at<std::uint32_t>(bytes, 2);
  const std::int64_t expected = kHeaderBytes + count * kind.format.token_bytes;
  if (std::ssize(bytes) != expected) {
    refuse(path, fmt::format("is {}: its header's {} tokens make {} bytes, and it has {}",
                             std::ssize(bytes) < expected ? "cut short" : "too long", count,
                             expected, bytes.size()));
  }
  if (count == 0) refuse(path, "is empty");
}

void check_text(const Path& path) {
  const std::string extension = path.extension();
  if (extension == ".bin") {
    refuse(path, "lacks the header of an llm.c token shard; if it is text, end its name in .txt");
  }
  if (std::ranges::find(kUnreadExtensions, extension) != kUnreadExtensions.end()) {
    refuse(path, "is neither plain text nor an llm.c token shard; unpack or convert it first");
  }
}

}  // namespace

TokenFile::TokenFile(FileSystem& fs, Path path) : path_(std::move(path)), format_(kText) {
  const auto status = fs.status(path_);
  if (!status || status->kind != FileKind::kFile) refuse(path_, "is not a regular file");
  if (status->size == 0) refuse(path_, "is empty");
  mapping_ = fs.map(path_);
  stored_ = mapping_->bytes();
  if (const ShardKind* kind = shard_kind_of(stored_)) {
    check_shard(path_, *kind, stored_);
    format_ = kind->format;
    stored_ = stored_.subspan(kHeaderBytes);
  } else {
    check_text(path_);
  }
}

std::span<const std::byte> TokenFile::stored(Range range) const {
  return stored_.subspan(range.begin * format_.token_bytes, range.size() * format_.token_bytes);
}

void TokenFile::read(std::int64_t first, std::span<std::int32_t> to, std::int64_t vocab) const {
  const auto from = stored({first, first + std::ssize(to)});
  const std::uint32_t largest = format_.token_bytes == 1   ? widen<std::uint8_t>(from, to)
                                : format_.token_bytes == 2 ? widen<std::uint16_t>(from, to)
                                                           : widen<std::uint32_t>(from, to);
  if (largest < vocab) return;
  const auto index = std::ranges::find(to, static_cast<std::int32_t>(largest)) - to.begin();
  refuse(path_, fmt::format("has the id {} as token {}, but model.vocab is {}", largest,
                            first + index, vocab));
}

}  // namespace troupe::data
