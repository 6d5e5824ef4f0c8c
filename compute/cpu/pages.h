#pragma once

#include <cstddef>

#include "compute/backend.h"

namespace troupe::compute::cpu {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

/// Memory straight from the kernel, on huge pages if it is large enough to fill one.
DeviceMemory map_pages(std::size_t bytes);

/// Memory for the length of one call, which grows to the most that was ever asked for.
class Scratch {
 public:
  /// Makes what an earlier call returned invalid.
  template <class T = std::byte>
  T* reserve(std::size_t bytes) {
    if (bytes > size_) {
      memory_.reset();
      size_ = 0;
      // On small pages, a block that should fit the cache has parts that push each other out.
      const std::size_t size =
          bytes < kHugePage / 8 ? bytes : (bytes + kHugePage - 1) / kHugePage * kHugePage;
      memory_ = map_pages(size);
      size_ = size;
    }
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  DeviceMemory memory_;
  std::size_t size_ = 0;
};

}  // namespace troupe::compute::cpu
