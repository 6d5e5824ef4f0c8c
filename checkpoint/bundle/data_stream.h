#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "checkpoint/copy_buffer.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

/// Stores in `to` the bytes that start at `offset` of what is being written.
using Fill = std::function<void(std::span<std::byte> to, std::int64_t offset)>;

/// Writes a file from start to end with direct I/O. The caller fills chunks of a buffer and threads
/// of the stream's own write them, so the caller waits for the disk only when the buffer is full.
class DataStream {
 public:
  /// Both run on the stream's threads. What they throw fails the stream.
  struct Hooks {
    /// Called once, to create the file.
    std::function<std::unique_ptr<WritableFile>()> create;
    /// Optional: called after each write, with its size.
    std::function<void(std::int64_t bytes)> on_written;
  };

  DataStream(CopyBuffer& buffer, Hooks hooks);
  /// Drops the chunks that are still waiting.
  ~DataStream();
  DataStream(const DataStream&) = delete;
  DataStream& operator=(const DataStream&) = delete;

  /// Appends `count` bytes and returns their CRC. May throw the failure of an earlier write.
  std::uint32_t append(std::int64_t count, const Fill& fill);
  /// Writes the rest and syncs the file.
  void finish();

  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  struct Chunk {
    std::byte* start = nullptr;
    std::int64_t offset = 0;
    std::int64_t size = 0;
  };

  void start_chunk();
  void submit_chunk();
  void write_chunks();
  WritableFile& file();
  void stop();

  Hooks hooks_;
  std::int64_t size_ = 0;
  Chunk filling_;

  std::mutex file_mutex_;
  std::unique_ptr<WritableFile> file_;
  std::exception_ptr creation_failure_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// A stack, so that a disk that keeps up leaves most of the buffer untouched.
  std::vector<std::byte*> free_;
  std::deque<Chunk> waiting_;
  bool closed_ = false;
  std::exception_ptr failure_;
  std::vector<std::jthread> writers_;
};

}  // namespace troupe::checkpoint
