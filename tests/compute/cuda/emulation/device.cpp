#include "tests/compute/cuda/emulation/device.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>

#include "core/shape.h"

// Null in a program without AddressSanitizer.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const void* memory, std::size_t bytes);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const void* memory, std::size_t bytes);
// NOLINTEND(readability-identifier-naming)

namespace troupe::emulation {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kHugePage = std::size_t{2} << 20U;

std::atomic<int> counted_objects;
/// Sizes by address.
std::map<const std::byte*, std::size_t> allocations;

/// All emulated GPUs share it.
std::byte* region() {
  static std::byte* const start = [] {
    void* memory = mmap(nullptr, kDeviceBytes + kHugePage, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, "cannot map the emulated device's memory");
    madvise(memory, kDeviceBytes + kHugePage, MADV_HUGEPAGE);
    return static_cast<std::byte*>(memory);
  }();
  return start;
}

void poison(const std::byte* memory, std::size_t bytes) {
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(memory, bytes);
}

void unpoison(const std::byte* memory, std::size_t bytes) {
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(memory, bytes);
}

Controls starting_controls() {
  const bool reversed = std::getenv("TROUPE_EMULATION_REVERSED") != nullptr;
  return {.order = reversed ? Order::kReversed : Order::kForward,
          .major_capability = std::getenv("TROUPE_EMULATION_BLACKWELL") != nullptr ? 10 : 9};
}

}  // namespace

Controls& controls() {
  static Controls controls = starting_controls();
  return controls;
}

Observations& observations() {
  static Observations observations;
  return observations;
}

int live_objects() { return counted_objects + static_cast<int>(allocations.size()); }

void reset() {
  controls() = starting_controls();
  observations() = {};
  revive_device();
}

std::mutex& device_mutex() {
  static std::mutex mutex;
  return mutex;
}

void report(const Violation& violation) {
  observations().violation = violation.what();
  fmt::print(stderr, "emulated GPU: {}\n", violation.what());
}

Counted::Counted() { ++counted_objects; }
Counted::~Counted() { --counted_objects; }

int& current_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

void* allocate_on_device(std::size_t bytes) {
  // After the last live allocation, with a guard on both sides.
  std::size_t offset = kAlignment;
  if (!allocations.empty()) {
    const auto [last, size] = *allocations.rbegin();
    offset += round_up(last - region() + size, kAlignment);
  }
  if (offset > kDeviceBytes || bytes > kDeviceBytes - offset) return nullptr;
  std::byte* memory = region() + offset;
  poison(memory - kAlignment, round_up(bytes, kAlignment) + 2 * kAlignment);
  unpoison(memory, bytes);
  const DeviceAccess access;
  std::fill_n(memory, bytes, kGarbage);
  allocations[memory] = bytes;
  return memory;
}

void free_on_device(void* memory) {
  const auto freed = allocations.extract(static_cast<std::byte*>(memory));
  require(!freed.empty(), "freeing what is not a device allocation");
  poison(freed.key(), freed.mapped());
}

bool is_on_device(const void* memory, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(memory);
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return false;
  const auto [start, size] = *std::prev(after);
  return first + bytes <= start + size;
}

DeviceAccess::DeviceAccess() : region_(region()) {
  mprotect(region_, kDeviceBytes + kHugePage, PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() { mprotect(region_, kDeviceBytes + kHugePage, PROT_NONE); }

}  // namespace troupe::emulation
