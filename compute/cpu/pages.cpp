#include "compute/cpu/pages.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cstdint>

#include "core/error.h"

namespace troupe::compute::cpu {

DeviceMemory map_pages(std::size_t bytes) {
  // The slack is never touched, so it costs only addresses.
  const std::size_t mapped = bytes + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw DeviceError(fmt::format("out of memory: cannot allocate {} MiB more", bytes >> 20U));
  }
  const std::size_t misalignment = reinterpret_cast<std::uintptr_t>(start) % kHugePage;
  std::byte* aligned = static_cast<std::byte*>(start) + (kHugePage - misalignment) % kHugePage;
  madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {aligned, [start, mapped](std::byte*) { munmap(start, mapped); }};
}

}  // namespace troupe::compute::cpu
