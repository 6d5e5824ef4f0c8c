// Copies between ordinary host memory and the GPU, through bounded pinned buffers.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>

#include "compute/cuda/gpu.h"

namespace troupe::compute::cuda {

constexpr std::size_t kTransferBytes = std::size_t{4} << 20U;

/// Bytes cross the bus on a side stream, beside the work already under way, and wait on the device
/// for their turn on the main stream. The caller waits only when every buffer is in use.
class Uploader {
 public:
  explicit Uploader(Gpu& gpu);

  void upload(void* to, std::span<const std::byte> from);

 private:
  struct Buffer {
    PinnedMemory host;
    DeviceMemory device;
    Event emptied;
  };

  Gpu& gpu_;
  Stream side_ = make_stream();
  Event arrived_ = make_event();
  std::array<Buffer, 3> buffers_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

/// Two buffers take turns, so that the bus and the host's own copy work at the same time.
class Downloader {
 public:
  using Wait = std::function<void(const Event&)>;

  /// Copies follow the earlier work on `stream`.
  Downloader(cudaStream_t stream, Wait wait) : stream_(stream), wait_(std::move(wait)) {}

  void download(std::span<std::byte> to, const void* from);

 private:
  struct Buffer {
    PinnedMemory host = make_pinned(kTransferBytes);
    Event filled = make_event();
  };

  cudaStream_t stream_;
  Wait wait_;
  std::array<Buffer, 2> buffers_;
};

}  // namespace troupe::compute::cuda
