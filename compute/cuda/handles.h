// Owners of the CUDA libraries' objects.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

namespace troupe::compute::cuda {

template <auto Destroy>
struct DestroyWith {
  template <class Object>
  void operator()(Object* object) const {
    Destroy(object);
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;

/// Independent of the default stream. An urgent stream's blocks are started before others'.
Stream make_stream(bool urgent = false);
/// A thread that synchronizes with it sleeps.
Event make_event();
/// For cudaEventElapsedTime.
Event make_timed_event();
PinnedMemory make_pinned(std::size_t bytes);

void record(const Event& event, cudaStream_t stream);
/// Makes later work on `follower` wait for all work so far on `leader`, by way of `event`.
void follow(cudaStream_t follower, cudaStream_t leader, const Event& event);
void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);

}  // namespace troupe::compute::cuda
