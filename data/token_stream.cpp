#include "data/token_stream.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/checksum.h"
#include "core/error.h"

namespace troupe::data {
namespace {

constexpr std::int64_t kSampledBlocks = 1024;
constexpr std::int64_t kFileEndTokens = 1024;
constexpr std::int64_t kScratchTokens = 8192;

void check_alike(const TokenFile& first, const TokenFile& second) {
  if (first.format() == second.format()) return;
  throw InputError(fmt::format("{:?} is {} but {:?} is {}; a run reads one kind of token",
                               first.path().native(), first.format().name, second.path().native(),
                               second.format().name));
}

}  // namespace

TokenStream::TokenStream(FileSystem& fs, const std::vector<Path>& paths, std::int64_t vocab) {
  auto all = std::make_shared<Files>();
  for (const Path& path : paths) {
    const TokenFile& file = all->files.emplace_back(fs, path);
    check_alike(all->files.front(), file);
    all->starts.push_back(all->starts.back() + file.size());
  }
  range_ = {0, all->starts.back()};
  vocab_ = vocab > 0 ? vocab : all->files.at(0).format().vocab;
  all_ = std::move(all);
}

TokenStream TokenStream::slice(Range range) const {
  TokenStream part = *this;
  part.range_ = {range_.begin + range.begin, range_.begin + range.end};
  return part;
}

void TokenStream::for_each_part(Range range,
                                const std::function<void(const TokenFile&, Range)>& visit) const {
  if (range.begin < 0 || range.end > size()) throw Error("a read leaves the token stream");
  const std::vector<std::int64_t>& starts = all_->starts;
  std::int64_t next = range_.begin + range.begin;
  const std::int64_t end = range_.begin + range.end;
  for (auto i = std::ranges::upper_bound(starts, next) - starts.begin() - 1; next < end; ++i) {
    const std::int64_t stop = std::min(end, starts[i + 1]);
    visit(all_->files[i], {next - starts[i], stop - starts[i]});
    next = stop;
  }
}

void TokenStream::read(std::int64_t first, std::span<std::int32_t> to) const {
  for_each_part({first, first + std::ssize(to)}, [&to, this](const TokenFile& file, Range part) {
    file.read(part.begin, to.first(part.size()), vocab_);
    to = to.subspan(part.size());
  });
}

std::string TokenStream::fingerprint(std::int64_t budget) const {
  const TokenFormat& format = all_->files.front().format();
  const bool all_ids_fit = vocab_ >= std::int64_t{1} << (8 * format.token_bytes);
  std::vector<std::int32_t> scratch(kScratchTokens);
  std::uint32_t crc = 0;
  const auto cover = [&](const TokenFile& file, Range part) {
    crc = crc32c(file.stored(part), crc);
    for (std::int64_t at = part.begin; at < part.end && !all_ids_fit; at += kScratchTokens) {
      file.read(at, std::span(scratch).first(std::min(kScratchTokens, part.end - at)), vocab_);
    }
  };

  const std::int64_t budget_tokens = budget / format.token_bytes;
  if (size() <= budget_tokens) {
    for_each_part({0, size()}, cover);
    return fmt::format("{} tokens with checksum {:08x}", size(), crc);
  }
  for (std::int64_t block = 0; block < kSampledBlocks; ++block) {
    const std::int64_t begin = even_part(size(), kSampledBlocks, block).begin;
    for_each_part({begin, begin + budget_tokens / kSampledBlocks}, cover);
  }
  for_each_part({0, size()}, [&](const TokenFile& file, Range part) {
    const std::int64_t edge = std::min(kFileEndTokens, part.size());
    crc = crc32c(std::to_string(part.size()), crc);
    cover(file, {part.begin, part.begin + edge});
    cover(file, {part.end - edge, part.end});
  });
  return fmt::format("{} tokens with sampled checksum {:08x}", size(), crc);
}

}  // namespace troupe::data
