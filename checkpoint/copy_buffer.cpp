#include "checkpoint/copy_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace troupe::checkpoint {

CopyBuffer::CopyBuffer(std::size_t bytes) {
  const std::size_t size =
      std::max<std::size_t>((bytes + kChunkBytes - 1) / kChunkBytes, 1) * kChunkBytes;
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  // Huge pages fault less often, and reach the disk as a few long segments.
  ::madvise(start, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(start), size};
}

CopyBuffer::~CopyBuffer() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace troupe::checkpoint
