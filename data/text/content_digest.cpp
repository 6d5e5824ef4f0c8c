#include "data/text/content_digest.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "core/error.h"
#include "data/text/digest.h"

namespace troupe::data {
namespace {

constexpr std::int64_t kBlockBytes = 16 << 20;
constexpr std::int64_t kReadBytes = 256 << 10;

struct Block {
  std::int64_t file;
  std::int64_t offset;
};

std::uint64_t digest_block(const ReadableFile& file, const Block& block, std::string& buffer) {
  Digest digest;
  digest.add(block.file).add(block.offset);
  for (std::int64_t at = 0; at < kBlockBytes; at += kReadBytes) {
    const std::size_t size =
        file.read_at(block.offset + at, std::as_writable_bytes(std::span(buffer)));
    digest.add(std::string_view(buffer).substr(0, size));
    if (size < buffer.size()) break;
  }
  return digest.value();
}

}  // namespace

std::string digest_of(FileSystem& fs, const std::vector<Path>& files, const Crew& crew) {
  std::vector<Block> blocks;
  const std::vector<std::string> layouts = on_all_ranks(crew, [&] {
    Digest layout;
    for (std::int64_t index = 0; index < std::ssize(files); ++index) {
      const std::int64_t size = fs.status(files[index]).value_or(FileStatus()).size;
      layout.add(size);
      for (std::int64_t at = 0; at <= size; at += kBlockBytes) blocks.push_back({index, at});
    }
    return layout.hex();
  });
  if (std::ranges::count(layouts, layouts.front()) < std::ssize(layouts)) {
    throw InputError("the ranks do not see the same data files: their number or sizes differ");
  }

  // The blocks' digests are summed, so that it does not matter who reads which.
  const auto sum_my_blocks = [&] {
    std::atomic<std::size_t> next = crew.rank;
    std::atomic<std::uint64_t> sum = 0;
    const auto work = [&] {
      std::string buffer(kReadBytes, '\0');
      for (std::size_t i = 0; (i = next.fetch_add(crew.ranks)) < blocks.size();) {
        sum += digest_block(*fs.open(files[blocks[i].file], Access::kBuffered), blocks[i], buffer);
      }
    };
    std::vector<std::future<void>> threads(std::min<std::size_t>(crew.threads, blocks.size()));
    for (auto& thread : threads) thread = std::async(std::launch::async, work);
    for (auto& thread : threads) thread.get();
    return std::to_string(sum);
  };
  std::uint64_t total = 0;
  for (const std::string& sum : on_all_ranks(crew, sum_my_blocks)) total += std::stoull(sum);
  return Digest().add(layouts.front()).add(static_cast<std::int64_t>(total)).hex();
}

}  // namespace troupe::data
