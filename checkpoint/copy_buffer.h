#pragma once

#include <cstddef>
#include <span>

namespace troupe::checkpoint {

/// Memory aligned for direct I/O, in which bytes wait between the state and the disk. Keep one for
/// all of a rank's saves: only the part that a save has needed takes up memory.
class CopyBuffer {
 public:
  /// The unit that is handed to the disk.
  static constexpr std::size_t kChunkBytes = std::size_t{4} << 20U;

  /// Rounds `bytes` up to whole chunks, one at least.
  explicit CopyBuffer(std::size_t bytes);
  ~CopyBuffer();
  CopyBuffer(const CopyBuffer&) = delete;
  CopyBuffer& operator=(const CopyBuffer&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace troupe::checkpoint
