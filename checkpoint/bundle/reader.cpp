#include "checkpoint/bundle/reader.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <tuple>

#include "checkpoint/bundle/strings.h"
#include "checkpoint/bundle/thread_team.h"
#include "checkpoint/copy_buffer.h"
#include "core/bfloat16.h"
#include "core/checksum.h"
#include "core/error.h"
#include "core/foreign_files.h"
#include "core/printable.h"
#include "core/suggest.h"

namespace troupe::checkpoint {
namespace {

/// Short enough that the checksum finds what was just read in the core's own cache.
constexpr std::int64_t kCachedReadBytes = 256 << 10;
/// Two descriptors each, which stays well under the usual limit of 1024.
constexpr std::size_t kMostOpenShards = 128;
/// A disk needs several reads in flight, however few cores there are.
constexpr int kFewestThreads = 4;
constexpr int kMostThreads = 16;

/// With small pages, the faults take longer than reading the tensor.
std::vector<std::byte> zeros_on_huge_pages(std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  std::vector<std::byte> bytes;
  bytes.reserve(size);
  void* start = bytes.data();
  if (std::size_t room = size; std::align(kHugePage, kHugePage, start, room) != nullptr) {
    ::madvise(start, room / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  bytes.resize(size);
  return bytes;
}

/// Turns floats, which need not be aligned, into bf16 in the first half of their memory.
void round_in_place(std::span<std::byte> floats) {
  constexpr std::size_t kBlock = 256;
  std::array<float, kBlock> wide{};
  std::array<Bfloat16, kBlock> narrow{};
  for (std::size_t at = 0; at < floats.size(); at += sizeof(wide)) {
    const std::size_t bytes = std::min(sizeof(wide), floats.size() - at);
    std::memcpy(wide.data(), &floats[at], bytes);
    std::ranges::transform(wide, narrow.begin(), [](float x) { return Bfloat16::from(x); });
    std::memcpy(&floats[at / 2], narrow.data(), bytes / 2);
  }
}

/// Sends the bytes of one stored slice, as they come in order, to where its runs put them.
class Scatter {
 public:
  Scatter(std::span<const Run> runs, std::size_t element_size, std::byte* target)
      : runs_(runs), scale_(static_cast<std::int64_t>(element_size)), target_(target) {}

  /// Where `bytes` belong if they all belong together, else null.
  [[nodiscard]] std::byte* place_of(Range bytes) {
    while (!runs_.empty() && source(runs_.front()).end <= bytes.begin) runs_ = runs_.subspan(1);
    if (runs_.empty()) return nullptr;
    const Range run = source(runs_.front());
    if (bytes.begin < run.begin || bytes.end > run.end) return nullptr;
    return target_ + runs_.front().to * scale_ + (bytes.begin - run.begin);
  }

  /// Call it after `place_of` for the same bytes.
  void copy(Range bytes, const std::byte* from, const Upload& upload) const {
    for (const Run& run : runs_) {
      const Range whole = source(run);
      const Range part{std::max(whole.begin, bytes.begin), std::min(whole.end, bytes.end)};
      if (part.empty()) return;
      std::byte* to = target_ + run.to * scale_ + (part.begin - whole.begin);
      const std::span wanted(from + (part.begin - bytes.begin),
                             static_cast<std::size_t>(part.size()));
      if (upload) {
        upload(to, wanted);
      } else {
        std::memcpy(to, wanted.data(), wanted.size());
      }
    }
  }

 private:
  [[nodiscard]] Range source(const Run& run) const {
    return {run.from * scale_, (run.from + run.count) * scale_};
  }

  std::span<const Run> runs_;
  std::int64_t scale_;
  std::byte* target_;
};

/// Otherwise a small file could stand for any amount of data.
bool entries_share_bytes(const BundleIndex& index) {
  std::vector<std::tuple<int, std::int64_t, std::int64_t>> places;
  for (const auto& [key, entry] : index.entries) {
    if (entry.size > 0) places.emplace_back(entry.shard, entry.offset, entry.offset + entry.size);
  }
  std::ranges::sort(places);
  return std::ranges::adjacent_find(places, [](const auto& first, const auto& second) {
           return get<0>(first) == get<0>(second) && get<2>(first) > get<1>(second);
         }) != places.end();
}

}  // namespace

/// One stored slice, and which of its elements are wanted where.
struct BundleReader::Part {
  std::string name;
  const Entry* stored = nullptr;
  std::vector<Run> runs;
  std::byte* target = nullptr;
  bool rounds = false;
};

struct BundleReader::DataFile {
  std::unique_ptr<ReadableFile> buffered;
  std::unique_ptr<ReadableFile> direct;
};

BundleReader::BundleReader(FileSystem& fs, Path prefix)
    : fs_(fs), prefix_(std::move(prefix)), index_(read_index(fs, prefix_)) {
  if (entries_share_bytes(index_)) {
    throw DamageError(index_file(prefix_).string() + " is damaged: two entries share their bytes");
  }
}

std::vector<std::string> BundleReader::names() const {
  std::vector<std::string> names;
  for (const auto& [key, entry] : index_.entries) {
    if (!key.starts_with('\0')) names.push_back(key);
  }
  return names;
}

bool BundleReader::contains(std::string_view name) const { return index_.entries.contains(name); }

const Entry& BundleReader::entry(std::string_view name) const {
  const auto found = index_.entries.find(name);
  if (found != index_.entries.end()) return found->second;
  const std::string similar = printable_line(nearest(name, names()));
  throw InputError(fmt::format("{} has no tensor '{}'{}", prefix_.string(), printable_line(name),
                               similar.empty() ? "" : "; did you mean '" + similar + "'?"));
}

HostTensor BundleReader::read(const std::string& name) const {
  return read(name, whole_slice(entry(name).shape));
}

HostTensor BundleReader::read(const std::string& name, const Slice& slice) const {
  std::vector<Part> parts = parts_of(name, slice);
  HostTensor tensor{entry(name).dtype, slice_shape(slice, entry(name).shape)};
  const auto count = static_cast<std::size_t>(element_count(tensor.shape));
  if (size_of(tensor.dtype) == 0) {
    tensor.strings.resize(count);
    for (const Part& part : parts) {
      std::vector<std::string> strings = read_strings(part);
      for (const Run& run : part.runs) {
        std::copy_n(std::make_move_iterator(strings.begin() + run.from), run.count,
                    tensor.strings.begin() + run.to);
      }
    }
    return tensor;
  }
  tensor.bytes = zeros_on_huge_pages(count * size_of(tensor.dtype));
  const CopyBuffer scratch(CopyBuffer::kChunkBytes);
  for (Part& part : parts) {
    part.target = tensor.bytes.data();
    scan(part, scratch.bytes(), {});
  }
  return tensor;
}

void BundleReader::read_into(std::span<const ReadTarget> targets, int cores,
                             const Upload& upload) const {
  std::vector<Part> parts;
  for (const ReadTarget& target : targets) {
    if (size_of(entry(target.name).dtype) == 0) {
      throw InputError(fmt::format("'{}' does not hold numbers", target.name));
    }
    for (Part& part : parts_of(target.name, target.slice)) {
      part.target = static_cast<std::byte*>(target.to);
      part.rounds = target.rounds;
      parts.push_back(std::move(part));
    }
  }
  scan_all(std::move(parts), cores, upload);
}

std::int64_t BundleReader::verify(int cores) const {
  std::vector<Part> numeric;
  std::int64_t bytes = 0;
  for (const std::string& name : names()) {
    for (Part& part : parts_of(name, whole_slice(entry(name).shape))) {
      bytes += part.stored->size;
      part.runs.clear();
      if (size_of(part.stored->dtype) == 0) {
        std::ignore = read_strings(part);
      } else {
        numeric.push_back(std::move(part));
      }
    }
  }
  scan_all(std::move(numeric), cores, {});
  return bytes;
}

std::vector<BundleReader::Part> BundleReader::parts_of(const std::string& name,
                                                       const Slice& slice) const {
  const Entry& whole = entry(name);
  if (!fits(slice, whole.shape)) {
    throw InputError(fmt::format("the slice {} does not fit '{}', whose shape is {}",
                                 to_string(slice), name, troupe::to_string(whole.shape)));
  }
  const auto not_once = [&] {
    return InputError(
        fmt::format("the slices of '{}' in {} overlap or leave a gap; is it one of "
                    "several bundles that have yet to be merged?",
                    printable_line(name), prefix_.string()));
  };
  std::vector<Part> parts;
  std::vector<Run> all_runs;
  std::set<const Entry*> seen;
  const auto add = [&](const Slice& place, const Entry& stored) {
    if (!seen.insert(&stored).second) throw not_once();
    Part& part = parts.emplace_back(Part{name, &stored});
    std::ignore = open(part);  // Finds a cut file before memory is set aside for it.
    part.runs = shared_runs(place, slice, whole.shape);
    all_runs.insert(all_runs.end(), part.runs.begin(), part.runs.end());
  };
  if (whole.slices.empty()) add(whole_slice(whole.shape), whole);
  for (const Slice& stored : whole.slices) {
    if (!overlap(stored, slice, whole.shape)) continue;
    const auto found = index_.entries.find(slice_key(name, stored));
    if (found == index_.entries.end() || found->second.dtype != whole.dtype ||
        found->second.shape != slice_shape(stored, whole.shape) || !found->second.slices.empty()) {
      throw DamageError(fmt::format("{} is damaged: it lacks the slice {} of '{}'",
                                    index_file(prefix_).string(), to_string(stored),
                                    printable_line(name)));
    }
    add(stored, found->second);
  }
  if (!tiles(std::move(all_runs), element_count(slice_shape(slice, whole.shape)))) throw not_once();
  return parts;
}

std::shared_ptr<const BundleReader::DataFile> BundleReader::open(const Part& part) const {
  const Entry& stored = *part.stored;
  const std::scoped_lock lock(mutex_);
  if (!open_files_.contains(stored.shard)) {
    const Path path = data_file(prefix_, stored.shard, index_.shard_count);
    // Without its index too, the whole bundle has been removed or cannot be reached.
    const auto status = fs_.status(path);
    if (!status && exists(fs_, index_file(prefix_))) damaged(part, "it is missing");
    if (status) check_regular(path, *status);
    if (open_files_.size() == kMostOpenShards) open_files_.clear();
    open_files_[stored.shard] = std::make_shared<DataFile>(
        DataFile{fs_.open(path, Access::kBuffered), fs_.open(path, Access::kDirect)});
  }
  const auto& file = open_files_[stored.shard];
  if (stored.size > file->buffered->size() - stored.offset) damaged(part, "it is cut short");
  return file;
}

std::vector<std::string> BundleReader::read_strings(const Part& part) const {
  const Entry& stored = *part.stored;
  EncodedStrings encoded{std::string(static_cast<std::size_t>(stored.size), '\0'), stored.crc};
  const auto to = std::as_writable_bytes(std::span(encoded.bytes));
  if (open(part)->buffered->read_at(stored.offset, to) < to.size())
    damaged(part, "it is cut short");
  auto strings = decode_strings(stored.dtype, encoded, element_count(stored.shape));
  if (!strings) damaged(part, "a checksum is wrong");
  return std::move(*strings);
}

void BundleReader::scan(const Part& part, std::span<std::byte> scratch,
                        const Upload& upload) const {
  const Entry& stored = *part.stored;
  const auto file = open(part);
  const bool direct =
      stored.size > kCachedReadBytes && !file->buffered->is_cached(stored.offset + stored.size / 2);
  const ReadableFile& source = direct ? *file->direct : *file->buffered;
  const std::int64_t alignment = direct ? kDirectAlignment : 1;
  const std::int64_t longest = direct || upload ? std::ssize(scratch) : kCachedReadBytes;

  const auto element = static_cast<std::int64_t>(size_of(stored.dtype));
  // Scatter counts in the target's bytes.
  const std::int64_t shrink = part.rounds ? 2 : 1;
  Scatter scatter(part.runs, element / shrink, part.target);
  std::uint32_t crc = 0;
  for (std::int64_t done = 0; done < stored.size;) {
    const std::int64_t lead = (stored.offset + done) % alignment;
    const Range bytes{done, std::min(stored.size, done + (longest - lead) / element * element)};
    const Range kept{bytes.begin / shrink, bytes.end / shrink};
    std::byte* place = scatter.place_of(kept);
    const bool in_place = place != nullptr && !direct && !upload && !part.rounds;
    const std::span buffer(in_place ? place : scratch.data(),
                           static_cast<std::size_t>(round_up(lead + bytes.size(), alignment)));
    const std::size_t count = source.read_at(stored.offset + done - lead, buffer);
    if (static_cast<std::int64_t>(count) < lead + bytes.size()) damaged(part, "it is cut short");
    const std::span values = buffer.subspan(lead, bytes.size());
    crc = crc32c(values, crc);
    if (part.rounds) round_in_place(values);
    if (!in_place) scatter.copy(kept, values.data(), upload);
    done = bytes.end;
  }
  if (masked_crc(crc) != stored.crc) damaged(part, "a checksum is wrong");
}

void BundleReader::scan_all(std::vector<Part> parts, int cores, const Upload& upload) const {
  // The longest first, so that the threads end together.
  std::ranges::sort(parts, std::greater(), [](const Part& part) { return part.stored->size; });
  const auto threads = std::min(
      parts.size(), static_cast<std::size_t>(std::clamp(cores, kFewestThreads, kMostThreads)));
  const CopyBuffer scratch(threads * CopyBuffer::kChunkBytes);
  ThreadTeam team;
  Upload relayed;
  if (upload) {
    relayed = [&](void* to, std::span<const std::byte> from) {
      team.on_caller([&] { upload(to, from); });
    };
  }
  team.run(parts.size(), threads, [&](std::size_t task, std::size_t thread) {
    scan(parts[task],
         scratch.bytes().subspan(thread * CopyBuffer::kChunkBytes, CopyBuffer::kChunkBytes),
         relayed);
  });
}

void BundleReader::damaged(const Part& part, std::string_view why) const {
  throw DamageError(fmt::format("{} is damaged: {} (reading '{}')",
                                data_file(prefix_, part.stored->shard, index_.shard_count).string(),
                                why, printable_line(part.name)));
}

}  // namespace troupe::checkpoint
