#include <vector>

#include "compute/cuda/links.h"

namespace troupe::compute::cuda {
namespace {

class HostLink final : public Link {
 public:
  HostLink(Gpu& gpu, std::unique_ptr<Collectives> host) : gpu_(gpu), host_(std::move(host)) {}

  [[nodiscard]] int rank() const override { return host_->rank(); }
  [[nodiscard]] int size() const override { return host_->size(); }

  void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) override {
    const Part whole = part(cuts.front(), cuts.back(), sizeof(float));
    host_->reduce_scatter(static_cast<float*>(fetch(buffer, whole, whole)), cuts);
    put_back(buffer, part(cuts[rank()], cuts[rank() + 1], sizeof(float)));
  }

  void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) override {
    const std::size_t element = size_of(buffer.dtype);
    const Part whole = part(cuts.front(), cuts.back(), element);
    Matrix staged = buffer;
    staged.data = fetch(buffer.data, part(cuts[rank()], cuts[rank() + 1], element), whole);
    host_->all_gather(staged, cuts);
    put_back(buffer.data, whole);
  }

  void all_reduce(double* values, std::int64_t count) override {
    const Part whole = part(0, count, sizeof(double));
    host_->all_reduce(static_cast<double*>(fetch(values, whole, whole)), count);
    put_back(values, whole);
  }

  void exchange(std::span<const Transfer> transfers) override {
    std::size_t bytes = 0;
    for (const Transfer& transfer : transfers) bytes += transfer.memory.size();
    std::byte* next = reserve(bytes);
    std::vector<Transfer> staged;
    for (const auto& [memory, peer, sends] : transfers) {
      if (sends) copy(next, memory.data(), memory.size(), cudaMemcpyDeviceToHost, gpu_.stream());
      staged.push_back({{next, memory.size()}, peer, sends});
      next += memory.size();
    }
    gpu_.finish();
    host_->exchange(staged);
    host_->wait();
    for (std::size_t i = 0; i < staged.size(); ++i) {
      if (staged[i].sends) continue;
      copy(transfers[i].memory.data(), staged[i].memory.data(), staged[i].memory.size(),
           cudaMemcpyHostToDevice, gpu_.stream());
    }
  }

  /// The results are already on the main stream.
  void wait() override {}

 private:
  /// Of a buffer, in bytes.
  struct Part {
    std::size_t offset;
    std::size_t bytes;
  };

  static Part part(std::int64_t begin, std::int64_t end, std::size_t element) {
    return {begin * element, (end - begin) * element};
  }

  std::byte* reserve(std::size_t bytes) {
    if (bytes > capacity_) {
      gpu_.finish();  // The last result may still be on its way out of the old buffer.
      pinned_ = make_pinned(bytes);
      capacity_ = bytes;
    }
    return pinned_.get();
  }

  /// Returns a host buffer with room for `whole`, in which `needed` matches the device's.
  void* fetch(const void* buffer, Part needed, Part whole) {
    reserve(whole.offset + whole.bytes);
    copy(pinned_.get() + needed.offset, static_cast<const std::byte*>(buffer) + needed.offset,
         needed.bytes, cudaMemcpyDeviceToHost, gpu_.stream());
    gpu_.finish();
    return pinned_.get();
  }

  void put_back(void* buffer, Part result) {
    host_->wait();
    copy(static_cast<std::byte*>(buffer) + result.offset, pinned_.get() + result.offset,
         result.bytes, cudaMemcpyHostToDevice, gpu_.stream());
  }

  Gpu& gpu_;
  std::unique_ptr<Collectives> host_;
  PinnedMemory pinned_;
  std::size_t capacity_ = 0;
};

}  // namespace

std::unique_ptr<Link> make_host_link(Gpu& gpu, std::unique_ptr<Collectives> host) {
  return std::make_unique<HostLink>(gpu, std::move(host));
}

}  // namespace troupe::compute::cuda
