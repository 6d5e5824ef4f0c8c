// The objects behind the CUDA runtime's handles.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "tests/compute/cuda/emulation/device.h"

namespace troupe::emulation {

struct Timeline;

/// The moment when a stream has run its first `steps` steps. Without a stream, one long past.
struct Mark {
  std::shared_ptr<Timeline> timeline;
  std::uint64_t steps = 0;
};

/// A stream's work, which may outlive the stream.
struct Timeline {
  struct Step {
    Mark awaited;
    Work work;
  };

  int number = 0;
  int gpu = 0;
  std::uint64_t done = 0;
  std::deque<Step> pending;
};

inline Mark end_of(const std::shared_ptr<Timeline>& timeline) {
  return {timeline, timeline->done + timeline->pending.size()};
}

/// Runs the least work that reaches `mark`. Gives cudaErrorNotReady if that has to wait for another
/// rank, and a lasting error once any work has failed.
cudaError_t advance_to(const Mark& mark);

}  // namespace troupe::emulation

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUgraph_st : troupe::emulation::Counted {
  std::vector<troupe::emulation::Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st : troupe::emulation::Counted {
  std::shared_ptr<troupe::emulation::Timeline> timeline;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st : troupe::emulation::Counted {
  int gpu = troupe::emulation::current_gpu();
  troupe::emulation::Mark mark;
  bool is_timed = false;
  /// When its stream reached it, if it is timed and has been recorded.
  std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> reached;
};
// NOLINTEND(readability-identifier-naming)
