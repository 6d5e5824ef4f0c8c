#pragma once

#include <cstddef>

#include "compute/backend.h"

namespace troupe::compute::cpu {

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
      memory_ = map_pages(bytes);
      size_ = bytes;
    }
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  DeviceMemory memory_;
  std::size_t size_ = 0;
};

}  // namespace troupe::compute::cpu
