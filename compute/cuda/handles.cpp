#include "compute/cuda/handles.h"

#include "compute/cuda/status.h"

namespace troupe::compute::cuda {
namespace {

Event make_event_with(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

}  // namespace

Stream make_stream(bool urgent) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "read the streams' priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? greatest : least),
        "create a stream");
  return Stream(stream);
}

Event make_event() { return make_event_with(cudaEventDisableTiming | cudaEventBlockingSync); }

Event make_timed_event() { return make_event_with(cudaEventDefault); }

PinnedMemory make_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "allocate pinned host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

void record(const Event& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "record an event");
}

void follow(cudaStream_t follower, cudaStream_t leader, const Event& event) {
  record(event, leader);
  check(cudaStreamWaitEvent(follower, event.get(), cudaEventWaitDefault), "order two streams");
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, stream), "copy memory");
}

}  // namespace troupe::compute::cuda
