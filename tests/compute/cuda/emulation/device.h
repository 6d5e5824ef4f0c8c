// What the libraries' doubles share: device memory, streams, and the way a call is refused.
// Everything here needs the lock that `answer` holds.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <mutex>
#include <stdexcept>

#include "tests/compute/cuda/emulation/controls.h"

namespace troupe::emulation {

/// New memory is full of it: a NaN in every floating-point type.
constexpr std::byte kGarbage{0xFF};
constexpr std::size_t kDeviceBytes = std::size_t{2} << 30U;

/// A documented rule was broken.
class Violation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

inline void require(bool kept, const char* violation) {
  if (!kept) throw Violation(violation);
}

std::mutex& device_mutex();
void report(const Violation& violation);

/// The body of a library call. Returns `refusal` if it breaks a rule.
template <class Status, class Call>
Status answer(Status refusal, Call call) {
  const std::scoped_lock lock(device_mutex());
  try {
    return call();
  } catch (const Violation& violation) {
    report(violation);
    return refusal;
  }
}

/// Counts towards `live_objects`.
struct Counted {
  Counted();
  ~Counted();
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
};

/// The calling thread's.
int& current_gpu();

// ---- Memory. The host faults if it touches the device's, and under AddressSanitizer so does a
// kernel that leaves its allocation.

/// Null when there is no room.
void* allocate_on_device(std::size_t bytes);
void free_on_device(void* memory);
/// Whether the bytes lie within one live allocation.
bool is_on_device(const void* memory, std::size_t bytes);

/// Device memory can be touched while one exists.
struct DeviceAccess {
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;

 private:
  void* region_;
};

// ---- Streams

/// False means "not yet": it will be called again. A Violation kills the device.
using Work = std::function<bool()>;

/// Adds to the stream, or to the graph that it is capturing.
void enqueue(cudaStream_t stream, Work work);
bool is_capturing(cudaStream_t stream);
void revive_device();

}  // namespace troupe::emulation
