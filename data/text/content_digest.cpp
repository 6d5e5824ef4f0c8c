#include "data/text/content_digest.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "core/error.h"
#include "data/text/digest.h"

namespace troupe::data {
namespace {

constexpr std::int64_t kBlockBytes = 16 << 20;
constexpr std::int64_t kReadBytes = 256 << 10;

/// File times are coarse: a file this fresh could change again and keep its time.
constexpr std::chrono::seconds kSettlingTime{3};
constexpr std::size_t kHexDigits = 16;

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

struct ContentDigest::Survey {
  std::vector<Block> blocks;
  /// Of the files' sizes.
  std::string layout;
  /// Changes whenever a file does, as rank 0 sees them. Empty if their times cannot vouch for that.
  std::string stamp;
};

ContentDigest::ContentDigest(FileSystem& fs, const std::vector<Path>& files, const Crew& crew,
                             const Path& cache)
    : fs_(fs), files_(files), crew_(crew) {
  const Survey now = survey();
  stamp_ = now.stamp;
  if (!cache.empty() && !stamp_.empty()) {
    Digest names;
    for (const Path& file : files) names.add(file.native());
    note_ = cache / (".digest-" + names.hex());
    hex_ = on_all_ranks(crew, [&] { return crew.rank == 0 ? recall() : ""; }).front();
  }
  if (hex_.empty()) {
    hex_ = read_all(now);
  } else {
    note_.clear();
  }
}

bool ContentDigest::still_holds() const {
  const Survey now = survey();
  return (!stamp_.empty() && now.stamp == stamp_) || read_all(now) == hex_;
}

void ContentDigest::remember() const {
  if (note_.empty() || crew_.rank != 0) return;
  try {
    replace_file(fs_, note_, stamp_ + hex_);
  } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): a cache may be read-only.
  }
}

std::string ContentDigest::recall() const {
  try {
    const std::string note = read_file(fs_, note_);
    const bool fits = note.size() == 2 * kHexDigits && note.starts_with(stamp_);
    return fits ? note.substr(kHexDigits) : "";
  } catch (const IoError&) {
    return {};
  }
}

ContentDigest::Survey ContentDigest::survey() const {
  const std::chrono::nanoseconds settled =
      (std::chrono::system_clock::now() - kSettlingTime).time_since_epoch();
  Survey survey;
  const std::vector<std::string> seen = on_all_ranks(crew_, [&] {
    Digest layout;
    Digest stamp;
    bool vouches = true;
    for (std::int64_t index = 0; index < std::ssize(files_); ++index) {
      const FileStatus file = fs_.status(files_[index]).value_or(FileStatus());
      layout.add(file.size);
      // Without the device's number, which differs from host to host.
      stamp.add(file.size).add(file.changed_ns).add(static_cast<std::int64_t>(file.identity[1]));
      vouches = vouches && file.changed_ns > 0 && file.changed_ns < settled.count();
      for (std::int64_t at = 0; at <= file.size; at += kBlockBytes) {
        survey.blocks.push_back({index, at});
      }
    }
    return layout.hex() + (vouches ? stamp.hex() : "");
  });
  survey.layout = seen.front().substr(0, kHexDigits);
  survey.stamp = seen.front().substr(kHexDigits);
  if (!std::ranges::all_of(seen, [&](const auto& one) { return one.starts_with(survey.layout); })) {
    throw InputError("the ranks do not see the same data files: their number or sizes differ");
  }
  return survey;
}

std::string ContentDigest::read_all(const Survey& files) const {
  const std::vector<Block>& blocks = files.blocks;
  // The blocks' digests are summed, so that it does not matter who reads which.
  const auto sum_my_blocks = [&] {
    std::atomic<std::size_t> next = crew_.rank;
    std::atomic<std::uint64_t> sum = 0;
    const auto work = [&] {
      std::string buffer(kReadBytes, '\0');
      for (std::size_t i = 0; (i = next.fetch_add(crew_.ranks)) < blocks.size();) {
        const auto file = fs_.open(files_[blocks[i].file], Access::kBuffered);
        sum += digest_block(*file, blocks[i], buffer);
      }
    };
    std::vector<std::future<void>> threads(std::min<std::size_t>(crew_.threads, blocks.size()));
    for (auto& thread : threads) thread = std::async(std::launch::async, work);
    for (auto& thread : threads) thread.get();
    return std::to_string(sum);
  };
  std::uint64_t total = 0;
  for (const std::string& sum : on_all_ranks(crew_, sum_my_blocks)) total += std::stoull(sum);
  return Digest().add(files.layout).add(static_cast<std::int64_t>(total)).hex();
}

}  // namespace troupe::data
