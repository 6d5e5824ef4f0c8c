#include "checkpoint/bundle/data_stream.h"

#include <algorithm>

#include "core/checksum.h"
#include "core/shape.h"

namespace troupe::checkpoint {
namespace {

constexpr auto kChunkBytes = static_cast<std::int64_t>(CopyBuffer::kChunkBytes);
/// Short enough that the checksum finds what was just copied in the core's own cache.
constexpr std::int64_t kFillBytes = 256 << 10;
/// A second write in flight keeps the disk busy between calls.
constexpr std::size_t kWriters = 2;

}  // namespace

DataStream::DataStream(CopyBuffer& buffer, Hooks hooks) : hooks_(std::move(hooks)) {
  for (std::size_t end = buffer.bytes().size(); end > 0; end -= CopyBuffer::kChunkBytes) {
    free_.push_back(&buffer.bytes()[end - CopyBuffer::kChunkBytes]);
  }
}

DataStream::~DataStream() {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.clear();
  }
  stop();
}

std::uint32_t DataStream::append(std::int64_t count, const Fill& fill) {
  std::uint32_t crc = 0;
  for (std::int64_t done = 0; done < count;) {
    if (filling_.start == nullptr) start_chunk();
    const std::int64_t step = std::min({count - done, kChunkBytes - filling_.size, kFillBytes});
    const std::span part(filling_.start + filling_.size, static_cast<std::size_t>(step));
    fill(part, done);
    crc = crc32c(part, crc);
    done += step;
    size_ += step;
    filling_.size += step;
    if (filling_.size == kChunkBytes) submit_chunk();
  }
  return crc;
}

void DataStream::finish() {
  if (filling_.start != nullptr) {
    // Direct writes are whole blocks. The padding is cut off below.
    const std::int64_t padded = round_up(filling_.size, kDirectAlignment);
    std::fill(filling_.start + filling_.size, filling_.start + padded, std::byte{});
    filling_.size = padded;
    submit_chunk();
  }
  stop();
  if (failure_) std::rethrow_exception(failure_);
  file().resize(size_);
  file().sync();
  file_.reset();
}

void DataStream::start_chunk() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || !free_.empty(); });
  if (failure_) std::rethrow_exception(failure_);
  filling_ = {free_.back(), size_, 0};
  free_.pop_back();
}

void DataStream::submit_chunk() {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(filling_);
  }
  filling_ = {};
  changed_.notify_all();
  if (writers_.size() < kWriters) writers_.emplace_back([this] { write_chunks(); });
}

void DataStream::write_chunks() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closed_ || failure_ || !waiting_.empty(); });
    if (failure_ || waiting_.empty()) return;
    const Chunk chunk = waiting_.front();
    waiting_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      file().write_at(chunk.offset, {chunk.start, static_cast<std::size_t>(chunk.size)});
      if (hooks_.on_written) hooks_.on_written(chunk.size);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    free_.push_back(chunk.start);
    changed_.notify_all();
  }
}

WritableFile& DataStream::file() {
  const std::scoped_lock lock(file_mutex_);
  // If creating fails, the other writer meets the same error rather than a half-made file.
  if (creation_failure_) std::rethrow_exception(creation_failure_);
  try {
    if (!file_) file_ = hooks_.create();
  } catch (...) {
    creation_failure_ = std::current_exception();
    throw;
  }
  return *file_;
}

void DataStream::stop() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  changed_.notify_all();
  writers_.clear();
}

}  // namespace troupe::checkpoint
