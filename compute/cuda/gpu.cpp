#include "compute/cuda/gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "compute/cuda/status.h"
#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

cudaDeviceProp select_device(int number) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, number), "read the GPU's properties");
  if (properties.major < 8) {
    throw InputError(fmt::format(
        "GPU {} ({}) has compute capability {}.{}, and troupe needs 8.0 or more. To use the CPU, "
        "set run.device=cpu",
        number, properties.name, properties.major, properties.minor));
  }
  check(cudaSetDevice(number), fmt::format("open GPU {}", number).c_str());
  return properties;
}

}  // namespace

void poll(const std::function<bool(Seconds waited)>& done) {
  // A sleep lasts some 50 microseconds longer than asked, which only a short wait would notice.
  constexpr std::chrono::microseconds kShortWait(100);
  const auto start = std::chrono::steady_clock::now();
  for (Seconds waited{}; !done(waited); waited = std::chrono::steady_clock::now() - start) {
    if (waited > kShortWait) std::this_thread::sleep_for(std::chrono::microseconds(10));
  }
}

Gpu::Gpu(int number)
    : number_(number),
      properties_(select_device(number)),
      queue_{.stream = stream_.get(),
             .multiprocessors = properties_.multiProcessorCount,
             .shared_bytes = properties_.sharedMemPerBlockOptin,
             .scratch = [this](std::size_t bytes) { return scratch(bytes); }} {}

DeviceMemory Gpu::allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw DeviceError(fmt::format(
        "GPU {} is out of memory: {} MiB more are needed, and {} of its {} MiB are free. Lower "
        "train.micro_batch_size, or set train.recompute=true or parallel.shard=full",
        number_, bytes >> 20U, memory_use().available >> 20U, properties_.totalGlobalMem >> 20U));
  }
  check(status, "allocate memory");
  held_bytes_ += bytes;
  return {static_cast<std::byte*>(memory), [this, bytes](std::byte* freed) {
            prepare_to_free();
            cudaFree(freed);
            held_bytes_ -= bytes;
          }};
}

DeviceMemoryUse Gpu::memory_use() const {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the GPU's free memory");
  return {.held = static_cast<std::int64_t>(held_bytes_),
          .available = static_cast<std::int64_t>(free)};
}

void Gpu::prepare_to_free() noexcept {
  settle();  // cudaFree would wait too, but with no deadline.
  ++memory_epoch_;
}

void Gpu::wait_for(const Event& event) {
  poll([&](Seconds waited) {
    const cudaError_t status = cudaEventQuery(event.get());
    const bool done = status != cudaErrorNotReady;
    if (done) {
      check(status, "finish its work");
    } else {
      cudaGetLastError();
    }
    // Also when done: a collective that fails may end early, and leave garbage.
    if (link_) link_->check_health(done ? Seconds{} : waited);
    return done;
  });
}

void Gpu::finish() {
  record(finished_, stream());
  wait_for(finished_);
}

void Gpu::settle() noexcept {
  try {
    if (link_) link_->wait();
    finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): such failures recur.
  }
}

void* Gpu::scratch(std::size_t bytes) {
  if (bytes > scratch_bytes_) {
    // With room to spare, as each growth waits for the GPU and drops the recordings.
    const std::size_t grown = std::max(bytes, scratch_bytes_ + scratch_bytes_ / 4);
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = allocate(grown);
    scratch_bytes_ = grown;
  }
  return scratch_.get();
}

}  // namespace troupe::compute::cuda
