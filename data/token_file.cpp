#include "data/token_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/error.h"
#include "data/text/file_format.h"
#include "data/text/input_file.h"
#include "data/text/tokenizer.h"

namespace troupe::data {
namespace {

static_assert(std::endian::native == std::endian::little, "shards are read in place");

struct ShardKind {
  std::uint32_t magic;
  std::uint32_t version;
  std::int64_t token_bytes;
  /// What such a shard holds unless its header says otherwise.
  std::string_view name;
  std::int64_t vocab;
  /// The ids of `kSample`, which tell that vocabulary from others of its size.
  std::array<std::int32_t, 2> sample;

  [[nodiscard]] TokenFormat format() const { return {std::string(name), token_bytes, vocab}; }
};

constexpr std::string_view kSample = "Hello world";
/// The last two are llm.c's.
constexpr std::array kShardKinds = {
    ShardKind{20270102, 1, 1, "plain text", 256, {}},
    ShardKind{20240520, 1, 2, "a GPT-2 token shard", 50257, {15496, 995}},
    ShardKind{20240801, 7, 4, "a Llama 3 token shard", 128256, {9906, 1917}}};

/// The start of a header. The rest is zeros, and so is all after `count` in llm.c's own shards.
struct Header {
  static constexpr std::array<char, 4> kHasTokenizer = {'t', 'o', 'k', '1'};

  std::uint32_t magic = 0;
  std::uint32_t version = 0;
  std::uint32_t count = 0;
  std::array<char, 4> mark{};
  /// 0 for the vocabulary that the magic number implies.
  std::uint32_t vocab = 0;
  std::array<char, 16> fingerprint{};
};

template <class Word>
Word word_at(std::span<const std::byte> bytes, std::size_t index) {
  Word word{};
  std::memcpy(static_cast<void*>(&word), bytes.data() + index * sizeof(Word), sizeof(Word));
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

const ShardKind& shard_kind_for(const Tokenizer& tokenizer) {
  return kShardKinds.at(tokenizer.is_bytes() ? 0 : tokenizer.vocab() <= 1 << 16 ? 1 : 2);
}

TokenFormat own_format(const ShardKind& kind, std::string_view fingerprint, std::int64_t vocab) {
  return {fmt::format("text in the tokens of tokenizer {}", fingerprint), kind.token_bytes, vocab};
}

Header read_header(const Path& path, const ShardKind& kind, std::span<const std::byte> bytes) {
  if (std::ssize(bytes) < kShardHeaderBytes) refuse(path, "is cut short within its header");
  const auto header = word_at<Header>(bytes, 0);
  if (header.version != kind.version) {
    refuse(path, fmt::format("is {} of version {}; only version {} is known", kind.name,
                             header.version, kind.version));
  }
  const std::int64_t expected = kShardHeaderBytes + header.count * kind.token_bytes;
  if (std::ssize(bytes) != expected) {
    refuse(path, fmt::format("is {}: its header's {} tokens make {} bytes, and it has {}",
                             std::ssize(bytes) < expected ? "cut short" : "too long", header.count,
                             expected, bytes.size()));
  }
  if (header.count == 0) refuse(path, "is empty");
  return header;
}

}  // namespace

TokenFormat token_format(const Tokenizer& tokenizer) {
  const ShardKind& kind = shard_kind_for(tokenizer);
  const bool is_usual =
      tokenizer.is_bytes() || (tokenizer.vocab() == kind.vocab &&
                               std::ranges::equal(tokenizer.encode(kSample), kind.sample));
  return is_usual ? kind.format() : own_format(kind, tokenizer.fingerprint(), tokenizer.vocab());
}

std::string shard_header(const Tokenizer& tokenizer, std::int64_t stored_bytes) {
  const ShardKind& kind = shard_kind_for(tokenizer);
  const std::int64_t count = stored_bytes / kind.token_bytes;
  if (count > INT32_MAX) {
    throw InputError(fmt::format("{} tokens are too many for one shard; split the text", count));
  }
  Header header{kind.magic, kind.version, static_cast<std::uint32_t>(count), Header::kHasTokenizer};
  if (token_format(tokenizer) != kind.format()) header.vocab = tokenizer.vocab();
  tokenizer.fingerprint().copy(header.fingerprint.data(), header.fingerprint.size());
  std::string bytes(kShardHeaderBytes, '\0');
  std::memcpy(bytes.data(), &header, sizeof(header));
  return bytes;
}

bool starts_like_shard(std::string_view start) {
  return shard_kind_of(std::as_bytes(std::span(start))) != nullptr;
}

TokenFile::TokenFile(FileSystem& fs, Path path)
    : path_(std::move(path)), format_(kShardKinds.front().format()) {
  const FileHead head(fs, path_);
  const bool is_shard = format_of(head) == FileFormat::kTokenShard;
  if (head.size == 0) refuse(path_, "is empty");
  if (!is_shard && head.packing != Packing::kNone) {
    refuse(path_, "is neither plain text nor an llm.c token shard; unpack or convert it first");
  }
  mapping_ = fs.map(path_);
  stored_ = mapping_->bytes();
  const ShardKind* kind = shard_kind_of(stored_);
  if (kind == nullptr) return;
  const Header header = read_header(path_, *kind, stored_);
  stored_ = stored_.subspan(kShardHeaderBytes);
  format_ = kind->format();
  if (header.mark != Header::kHasTokenizer) return;
  std::ranges::copy_if(header.fingerprint, std::back_inserter(made_with_),
                       [](char c) { return c >= '0' && c <= 'z'; });
  if (header.vocab != 0) format_ = own_format(*kind, made_with_, header.vocab);
}

void TokenFile::check_made_with(const Tokenizer& tokenizer) const {
  if (made_with_.empty() ? format_ == token_format(tokenizer)
                         : made_with_ == tokenizer.fingerprint()) {
    return;
  }
  refuse(path_,
         fmt::format("was made with another tokenizer ({}) than {:?} ({}); tokenize the text "
                     "again with that one",
                     made_with_.empty() ? "it is " + format_.name : made_with_, tokenizer.name(),
                     tokenizer.fingerprint()));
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
