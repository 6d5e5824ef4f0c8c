#include "compute/cuda/transfers.h"

#include <algorithm>
#include <cstring>

#include "core/shape.h"

namespace troupe::compute::cuda {

Uploader::Uploader(Gpu& gpu) : gpu_(gpu) {
  for (Buffer& buffer : buffers_) {
    buffer = {make_pinned(kTransferBytes), gpu.allocate(kTransferBytes), make_event()};
  }
}

void Uploader::upload(void* to, std::span<const std::byte> from) {
  for (std::size_t done = 0; done < from.size();) {
    if (used_ == kTransferBytes) {
      const std::size_t next = (current_ + 1) % buffers_.size();
      gpu_.wait_for(buffers_[next].emptied);
      current_ = next;
      used_ = 0;
    }
    const Buffer& buffer = buffers_[current_];
    const std::size_t bytes = std::min(from.size() - done, kTransferBytes - used_);
    std::byte* pinned = buffer.host.get() + used_;
    std::byte* parked = buffer.device.get() + used_;
    std::memcpy(pinned, &from[done], bytes);
    copy(parked, pinned, bytes, cudaMemcpyHostToDevice, side_.get());
    follow(gpu_.stream(), side_.get(), arrived_);
    copy(static_cast<std::byte*>(to) + done, parked, bytes, cudaMemcpyDeviceToDevice,
         gpu_.stream());
    record(buffer.emptied, gpu_.stream());
    used_ += round_up(bytes, 256);
    done += bytes;
  }
}

void Downloader::download(std::span<std::byte> to, const void* from) {
  // Even an empty download waits for the earlier work.
  const std::size_t pieces = std::max<std::size_t>(ceil_div(to.size(), kTransferBytes), 1);
  const auto piece = [&](std::size_t index) {
    const std::span<std::byte> rest = to.subspan(index * kTransferBytes);
    return rest.first(std::min(rest.size(), kTransferBytes));
  };
  const auto start = [&](std::size_t index) {
    const Buffer& buffer = buffers_[index % 2];
    copy(buffer.host.get(), static_cast<const std::byte*>(from) + index * kTransferBytes,
         piece(index).size(), cudaMemcpyDeviceToHost, stream_);
    record(buffer.filled, stream_);
  };
  start(0);
  for (std::size_t index = 0; index < pieces; ++index) {
    if (index + 1 < pieces) start(index + 1);
    const Buffer& buffer = buffers_[index % 2];
    wait_(buffer.filled);
    std::copy_n(buffer.host.get(), piece(index).size(), piece(index).begin());
  }
}

}  // namespace troupe::compute::cuda
