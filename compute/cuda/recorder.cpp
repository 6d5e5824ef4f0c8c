#include "compute/cuda/recorder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "compute/cuda/status.h"
#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

constexpr std::size_t kMostRecordings = 128;
constexpr std::size_t kMostSeenKeys = 4096;
/// A recording gives way to another only after this many calls without a use. So however many
/// shapes there are, at most one call in 16 pays for recording.
constexpr std::uint64_t kIdleCalls = 16 * kMostRecordings;

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

}  // namespace

void Recorder::run(std::span<const std::int64_t> key, const std::function<void()>& work) {
  if (open_) return work();
  drop_stale_recordings();
  ++calls_;
  Key name(key.begin(), key.end());
  auto found = recordings_.find(name);
  if (found == recordings_.end()) {
    if (!seen_.contains(name) || !make_room()) {
      work();
      drop_stale_recordings();
      if (seen_.size() >= kMostSeenKeys) seen_.clear();
      seen_.insert(std::move(name));
      return;
    }
    found = recordings_.emplace(std::move(name), Kept{record_work(work)}).first;
  }
  found->second.last_call = calls_;
  for (const auto& step : found->second.steps) step();
}

bool Recorder::make_room() {
  if (recordings_.size() < kMostRecordings) return true;
  const auto idlest = std::ranges::min_element(
      recordings_, {}, [](const auto& entry) { return entry.second.last_call; });
  if (calls_ - idlest->second.last_call < kIdleCalls) return false;
  recordings_.erase(idlest);
  return true;
}

void Recorder::forbid_while_recording(const char* action) const {
  if (open_) throw DeviceError(fmt::format("repeatable work must not {}", action));
}

void Recorder::drop_stale_recordings() {
  if (memory_epoch_ == gpu_.memory_epoch()) return;
  recordings_.clear();
  seen_.clear();
  memory_epoch_ = gpu_.memory_epoch();
}

Recorder::Recording Recorder::record_work(const std::function<void()>& work) {
  begin_graph();
  open_.emplace();
  try {
    work();
    end_graph();
  } catch (...) {
    open_.reset();
    cudaGraph_t unfinished = nullptr;
    cudaStreamEndCapture(gpu_.stream(), &unfinished);
    const Graph discarded(unfinished);
    cudaGetLastError();
    throw;
  }
  return *std::exchange(open_, std::nullopt);
}

void Recorder::begin_graph() {
  // Thread-local, as another thread may be copying a snapshot meanwhile.
  check(cudaStreamBeginCapture(gpu_.stream(), cudaStreamCaptureModeThreadLocal), "start a graph");
}

void Recorder::end_graph() {
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(gpu_.stream(), &captured), "record a graph");
  const Graph graph(captured);
  std::size_t nodes = 0;
  check(cudaGraphGetNodes(graph.get(), nullptr, &nodes), "read a graph");
  if (nodes == 0) return;

  cudaGraphExec_t prepared = nullptr;
  check(cudaGraphInstantiateWithFlags(&prepared, graph.get(), 0), "prepare a graph");
  const std::shared_ptr<CUgraphExec_st> executable(prepared, cudaGraphExecDestroy);
  open_->emplace_back([executable, stream = gpu_.stream()] {
    check(cudaGraphLaunch(executable.get(), stream), "start a recorded graph");
  });
}

void Recorder::call_link(const std::function<void(Link&)>& call) {
  Link* link = gpu_.link();
  if (link == nullptr) return;
  if (!open_) return call(*link);
  end_graph();
  open_->emplace_back([call, link] { call(*link); });
  begin_graph();
}

int Recorder::rank() const { return gpu_.link() != nullptr ? gpu_.link()->rank() : 0; }
int Recorder::size() const { return gpu_.link() != nullptr ? gpu_.link()->size() : 1; }

void Recorder::reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) {
  call_link([=](Link& link) { link.reduce_scatter(buffer, cuts); });
}

void Recorder::all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) {
  call_link([=](Link& link) { link.all_gather(buffer, cuts); });
}

void Recorder::all_reduce(double* values, std::int64_t count) {
  call_link([=](Link& link) { link.all_reduce(values, count); });
}

void Recorder::exchange(std::span<const Transfer> transfers) {
  call_link([=](Link& link) { link.exchange(transfers); });
}

void Recorder::wait() { call_link(&Link::wait); }

void Recorder::mark(std::size_t number) {
  call_link([=](Link& link) { link.mark(number); });
}

void Recorder::wait_for(std::size_t number) {
  call_link([=](Link& link) { link.wait_for(number); });
}

}  // namespace troupe::compute::cuda
