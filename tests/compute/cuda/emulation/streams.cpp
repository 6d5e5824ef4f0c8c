#include "tests/compute/cuda/emulation/streams.h"

#include <algorithm>

namespace troupe::emulation {
namespace {

bool device_is_dead = false;

bool is_past(const Mark& mark) { return !mark.timeline || mark.timeline->done >= mark.steps; }

bool run_to(const Mark& mark) {
  if (is_past(mark)) return true;
  Timeline& timeline = *mark.timeline;
  if (controls().order == Order::kForward) {
    // The other streams go first, and take from this one only what they were told to wait for.
    std::vector<Mark> awaited;
    for (std::uint64_t i = 0; i < mark.steps - timeline.done; ++i) {
      if (!is_past(timeline.pending[i].awaited)) awaited.push_back(timeline.pending[i].awaited);
    }
    if (!std::ranges::all_of(awaited, run_to)) return false;
  }
  while (!is_past(mark)) {
    const Timeline::Step& step = timeline.pending.front();
    if (!run_to(step.awaited) || (step.work && !step.work())) return false;
    timeline.pending.pop_front();
    ++timeline.done;
  }
  return true;
}

}  // namespace

cudaError_t advance_to(const Mark& mark) {
  if (device_is_dead) return cudaErrorLaunchFailure;
  if (is_past(mark)) return cudaSuccess;
  const DeviceAccess access;
  try {
    return run_to(mark) ? cudaSuccess : cudaErrorNotReady;
  } catch (const Violation& violation) {
    report(violation);
    device_is_dead = true;
    return cudaErrorLaunchFailure;
  }
}

void enqueue(cudaStream_t stream, Work work) {
  require(stream != nullptr, "work on the default stream");
  require(stream->timeline->gpu == current_gpu(),
          "work on a stream of another than the current GPU");
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(work));
  } else {
    stream->timeline->pending.push_back({{}, std::move(work)});
  }
}

bool is_capturing(cudaStream_t stream) { return stream != nullptr && stream->capture != nullptr; }

void revive_device() { device_is_dead = false; }

}  // namespace troupe::emulation
