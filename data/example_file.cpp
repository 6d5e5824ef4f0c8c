#include "data/example_file.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "core/checksum.h"
#include "core/error.h"

namespace troupe::data {
namespace {

using Entry = ExampleFile::Entry;
using Trailer = ExampleFile::Trailer;

/// A word is an id, with this bit if the id is a target.
constexpr std::uint32_t kTarget = 1U << 31U;
constexpr std::int64_t kWordBytes = sizeof(std::uint32_t);
constexpr std::int64_t kEntryBytes = sizeof(Entry);

std::int32_t id_of(std::uint32_t word) { return static_cast<std::int32_t>(word & ~kTarget); }
std::int64_t entries_offset(std::int64_t ids) { return round_up(ids * kWordBytes, alignof(Entry)); }

std::span<const std::int32_t> without_last_padding(std::span<const std::int32_t> ids) {
  while (!ids.empty() && ids.back() == kPadding) ids = ids.first(ids.size() - 1);
  return ids;
}

void append_source(std::span<const std::uint32_t> words, SourceSequences& source) {
  for (std::int32_t position = 0; position < std::ssize(words); ++position) {
    if (id_of(words[position]) == kPadding) continue;
    source.tokens.push_back(id_of(words[position]));
    source.positions.push_back(position);
  }
  source.segment_offsets.push_back(static_cast<std::int32_t>(source.token_count()));
}

class Slice final : public Sequences {
 public:
  Slice(std::shared_ptr<const ExampleFile> file, Range range)
      : file_(std::move(file)), range_(range) {}

  [[nodiscard]] std::int64_t count() const override { return range_.size(); }
  [[nodiscard]] Extent extent(std::int64_t index) const override {
    return file_->extent(range_.begin + index);
  }
  void append(std::int64_t index, Batch& batch) const override {
    file_->append(range_.begin + index, batch);
  }

 private:
  std::shared_ptr<const ExampleFile> file_;
  Range range_;
};

}  // namespace

std::shared_ptr<const ExampleFile> ExampleFile::open(FileSystem& fs, const Path& path) {
  const auto status = fs.status(path);
  if (!status || std::cmp_less(status->size, sizeof(Trailer))) return nullptr;
  auto file = std::make_shared<ExampleFile>();
  file->mapping_ = fs.map(path);
  const std::span<const std::byte> bytes = file->mapping_->bytes();
  const std::int64_t body = std::ssize(bytes) - std::int64_t{sizeof(Trailer)};
  Trailer& trailer = file->trailer_;
  std::memcpy(&trailer, bytes.data() + body, sizeof trailer);
  if (std::min(trailer.ids, trailer.examples) < 0 ||
      std::max(trailer.ids, trailer.examples) > body ||
      entries_offset(trailer.ids) + trailer.examples * kEntryBytes != body) {
    return nullptr;
  }
  file->words_ = {reinterpret_cast<const std::uint32_t*>(bytes.data()),
                  static_cast<std::size_t>(trailer.ids)};
  file->entries_ = {reinterpret_cast<const Entry*>(bytes.data() + entries_offset(trailer.ids)),
                    static_cast<std::size_t>(trailer.examples)};
  std::int64_t begin = 0;
  for (const Entry& entry : file->entries_) {
    if (entry.end <= begin || entry.inputs < 0 || entry.inputs > entry.end - begin) return nullptr;
    begin = entry.end;
  }
  return begin == trailer.ids ? file : nullptr;
}

bool ExampleFile::is_intact() const {
  constexpr std::size_t kMostChecked = 256 << 20;
  const std::span<const std::byte> bytes = mapping_->bytes();
  return bytes.size() > kMostChecked ||
         crc32c(bytes.first(bytes.size() - sizeof(Trailer))) == trailer_.crc;
}

std::span<const std::uint32_t> ExampleFile::words(std::int64_t index) const {
  const std::int64_t begin = index == 0 ? 0 : entries_[index - 1].end;
  return words_.subspan(begin, entries_[index].end - begin);
}

Extent ExampleFile::extent(std::int64_t index) const {
  const std::int64_t size = std::ssize(words(index));
  if (trailer_.holds_pairs == 0) return {.tokens = size - 1, .length = size - 1};
  const Entry& entry = entries_[index];
  return {.tokens = size - entry.inputs,
          .source_tokens = entry.inputs - entry.padding,
          .length = std::max<std::int64_t>(entry.inputs, size - entry.inputs)};
}

bool ExampleFile::has_target(std::int64_t index) const {
  const std::span<const std::uint32_t> all = words(index);
  const std::int64_t targets = std::ssize(all) - entries_[index].inputs;
  return targets > 1 ||
         (targets == 1 && (trailer_.holds_pairs == 0 || id_of(all.back()) != kPadding));
}

void ExampleFile::append(std::int64_t index, Batch& batch) const {
  const std::span<const std::uint32_t> all = words(index);
  const bool is_pair = trailer_.holds_pairs != 0;
  const std::span<const std::uint32_t> targets = all.last(extent(index).tokens);
  if (is_pair) append_source(all.first(entries_[index].inputs), batch.source);

  std::int32_t previous = is_pair ? Batch::kDecoderStart : id_of(all.front());
  std::int32_t position = 0;
  for (const std::uint32_t word : targets) {
    const bool counts = (word & kTarget) != 0 && (!is_pair || id_of(word) != kPadding);
    batch.tokens.push_back(std::exchange(previous, id_of(word)));
    batch.targets.push_back(id_of(word));
    batch.positions.push_back(position++);
    batch.loss_weights.push_back(counts ? 1 : 0);
  }
  batch.segment_offsets.push_back(static_cast<std::int32_t>(batch.token_count()));
}

std::unique_ptr<Sequences> examples_of(std::shared_ptr<const ExampleFile> file, Range range) {
  return std::make_unique<Slice>(std::move(file), range);
}

void ExampleWriter::add(const Pair& pair, ExamplePlace place) {
  const auto inputs = without_last_padding(pair.inputs);
  words_.assign(inputs.begin(), inputs.end());
  for (const std::int32_t id : without_last_padding(pair.targets)) words_.push_back(id | kTarget);
  // No segment is empty.
  if (words_.size() == inputs.size()) words_.push_back(kPadding | kTarget);
  trailer_.holds_pairs = 1;
  add_words(static_cast<std::int32_t>(std::ranges::count(inputs, kPadding)), place);
}

void ExampleWriter::add(const ChatTokens& text, ExamplePlace place) {
  words_.assign(text.ids.begin(), text.ids.end());
  for (std::size_t i = 1; i < words_.size(); ++i) words_[i] |= text.is_answer[i] != 0 ? kTarget : 0;
  add_words(0, place);
}

void ExampleWriter::add_words(std::int32_t padding, ExamplePlace place) {
  if (++trailer_.examples == std::numeric_limits<std::uint32_t>::max()) {
    throw InputError("there are over four billion examples; make a mixture of parts of them");
  }
  trailer_.ids += std::ssize(words_);
  Entry& entry = entries_.emplace_back(Entry{.end = trailer_.ids, .padding = padding});
  for (const std::uint32_t word : words_) {
    entry.inputs += (word & kTarget) == 0 ? 1 : 0;
    if (id_of(word) <= trailer_.largest_id) continue;
    trailer_.largest_id = id_of(word);
    trailer_.largest_id_at = place;
  }
  if (unknown_ && std::ranges::count(words_, *unknown_, id_of) > 0 &&
      trailer_.with_unknown++ == 0) {
    trailer_.first_unknown_at = place;
  }
  write(std::as_bytes(std::span(words_)));
}

void ExampleWriter::commit() {
  write(std::vector<std::byte>(entries_offset(trailer_.ids) - trailer_.ids * kWordBytes));
  write(std::as_bytes(std::span(entries_)));
  const Trailer trailer = trailer_;
  write(std::as_bytes(std::span(&trailer, 1)));
  file_.commit();
}

void ExampleWriter::write(std::span<const std::byte> bytes) {
  trailer_.crc = crc32c(bytes, trailer_.crc);
  file_.append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace troupe::data
