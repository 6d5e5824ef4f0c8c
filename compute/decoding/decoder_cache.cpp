#include "compute/decoding/decoder_cache.h"

#include "compute/ops/ops.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.h"

namespace troupe::compute {

DeviceIntegers::DeviceIntegers(Backend& backend, Arena& arena, std::span<const std::int32_t> values)
    : memory_(arena.allocate(DType::kInt32, 1, std::ssize(values))) {
  backend.upload(memory_.data, std::as_bytes(values));
  for (std::size_t i = 1; i < values.size(); ++i) {
    longest_step_ = std::max<std::int64_t>(longest_step_, values[i] - values[i - 1]);
  }
}

Buffer& DecoderCache::Slots::next() {
  if (used == buffers.size()) buffers.emplace_back();
  return buffers[used++];
}

DecoderCache::DecoderCache(Backend& backend, Arena& arena, std::vector<std::int64_t> starts,
                           std::int64_t last_end)
    : backend_(backend), arena_(arena), starts_(std::move(starts)), last_end_(last_end) {}

Range DecoderCache::positions(std::int64_t sequence) const {
  const std::int64_t start = starts_[sequence];
  return {std::max(times_.begin, start) - start, std::max(times_.end, start) - start};
}

void DecoderCache::begin_pass(std::int64_t end) {
  if (end > last_end_) throw Error("a pass of generation goes beyond its planned length");
  times_ = {times_.end, end};
  // With at most twice the room needed, a gap between sequences that started together is no longer
  // than they are. So the longest segment is as long as the bias that a model makes for them.
  if (end > capacity_) capacity_ = std::min(2 * end, last_end_);
  histories_.used = sources_.used = states_.used = 0;

  std::vector<std::int32_t> queries;
  std::vector<std::int32_t> keys;
  const std::int64_t first_key = end - positions(0).end;
  std::int64_t row = 0;
  for (std::int64_t s = 0; s < sequences(); ++s) {
    const std::int64_t key_end = s * capacity_ + end - first_key;
    keys.push_back(static_cast<std::int32_t>(key_end - positions(s).end));
    keys.push_back(static_cast<std::int32_t>(key_end));
    queries.push_back(static_cast<std::int32_t>(row));
    row += positions(s).size();
    queries.push_back(static_cast<std::int32_t>(row));
  }
  query_offsets_ = {backend_, arena_, queries};
  key_offsets_ = {backend_, arena_, keys};
}

Matrix DecoderCache::append(const Matrix& fresh) {
  const std::int64_t width = fresh.cols;
  Buffer& history = histories_.next();
  if (history.cols < capacity_ * width) {
    const Buffer old =
        std::exchange(history, arena_.allocate(fresh.dtype, sequences(), capacity_ * width));
    if (old) backend_.convert(old, history.slice_cols(0, old.cols));
  }

  const Matrix rows = Matrix::dense(history.data, fresh.dtype, sequences() * capacity_, width);
  if (times_.size() == 1 && fresh.rows == sequences()) {
    backend_.convert(fresh, history.slice_cols(past() * width, width));
  } else {
    for (std::int64_t s = 0, first = 0; s < sequences(); ++s) {
      const std::int64_t count = positions(s).size();
      if (count == 0) continue;
      backend_.convert(fresh.slice_rows(first, count),
                       rows.slice_rows(s * capacity_ + end() - count, count));
      first += count;
    }
  }
  return rows.slice_rows(end() - positions(0).end,
                         (sequences() - 1) * capacity_ + positions(0).end);
}

void DecoderCache::extend(AttentionArgs& args) {
  if (args.bias && std::ranges::max(starts_) > 0) {
    throw Error("a decoder with an attention bias cannot take prompts of unequal length together");
  }
  args.k = append(args.k);
  args.v = append(args.v);
  args.query_segments = query_offsets_.segments();
  args.key_segments = key_offsets_.segments();
}

void DecoderCache::select(std::span<const std::int32_t> parents) {
  if (std::ranges::equal(parents, std::views::iota(std::int64_t{0}, sequences()))) return;
  std::vector<std::int64_t> starts;
  for (const std::int32_t parent : parents) starts.push_back(starts_[parent]);
  starts_ = std::move(starts);

  const DeviceIntegers rows(backend_, arena_, parents);
  for (Slots* slots : {&histories_, &states_}) {
    for (Buffer& buffer : slots->buffers) {
      if (buffer) buffer = gather_rows(backend_, arena_, buffer, rows.indices());
    }
  }
}

}  // namespace troupe::compute
