// One GPU's main stream, its memory, and the ways in which the host waits for it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "compute/backend.h"
#include "compute/cuda/handles.h"
#include "compute/cuda/kernels.h"

namespace troupe::compute::cuda {

using Seconds = std::chrono::duration<double>;

/// Asks `done` until it says yes, telling it how long the wait has been so far.
void poll(const std::function<bool(Seconds waited)>& done);

/// Collectives between GPUs.
class Link : public Collectives {
 public:
  void progress() final {}
  /// Throws DeviceError, now and from then on, if a collective has failed or if `waited` is too
  /// long to wait for other ranks. The collectives under way are then ended.
  virtual void check_health(Seconds /*waited*/) {}
};

class Gpu {
 public:
  /// Makes it the calling thread's device. Throws InputError for one that is too old.
  explicit Gpu(int number);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const cudaDeviceProp& properties() const { return properties_; }
  [[nodiscard]] const Queue& queue() const { return queue_; }
  [[nodiscard]] cudaStream_t stream() const { return queue_.stream; }

  /// Null in a job of one rank.
  [[nodiscard]] Link* link() const { return link_.get(); }
  void set_link(std::unique_ptr<Link> link) { link_ = std::move(link); }

  DeviceMemory allocate(std::size_t bytes);
  [[nodiscard]] DeviceMemoryUse memory_use() const;
  /// Call it before freeing anything that queued or recorded work may use.
  void prepare_to_free() noexcept;
  /// Changes whenever that happens, after which recorded work cannot be trusted.
  [[nodiscard]] std::uint64_t memory_epoch() const { return memory_epoch_; }

  // A dead rank can leave a stream waiting for ever, so these poll and ask the link.

  void wait_for(const Event& event);
  /// Waits for the main stream.
  void finish();
  /// Waits for the collectives too. A failure is left for the next call to report.
  void settle() noexcept;

 private:
  void* scratch(std::size_t bytes);

  int number_;
  cudaDeviceProp properties_;
  Stream stream_ = make_stream();
  Event finished_ = make_event();
  Queue queue_;
  std::unique_ptr<Link> link_;
  std::uint64_t memory_epoch_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t scratch_bytes_ = 0;
  /// Last, as freeing it uses the members above.
  DeviceMemory scratch_;
};

}  // namespace troupe::compute::cuda
