#include "compute/cuda/recorder.h"

#include <fmt/core.h>

#include <utility>

#include "compute/cuda/status.h"
#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

/// Bounds the graphs' memory when batches come in many shapes.
constexpr std::size_t kMostKeys = 256;

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

}  // namespace

void Recorder::run(std::span<const std::int64_t> key, const std::function<void()>& work) {
  if (open_) return work();
  drop_stale_recordings();
  std::vector<std::int64_t> name(key.begin(), key.end());
  const auto found = recordings_.find(name);
  if (found == recordings_.end()) {
    work();
    drop_stale_recordings();
    recordings_.emplace(std::move(name), std::nullopt);
    return;
  }
  if (!found->second) found->second = record_work(work);
  for (const auto& step : *found->second) step();
}

void Recorder::forbid_while_recording(const char* action) const {
  if (open_) throw DeviceError(fmt::format("repeatable work must not {}", action));
}

void Recorder::drop_stale_recordings() {
  if (memory_epoch_ != gpu_.memory_epoch() || recordings_.size() > kMostKeys) recordings_.clear();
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

void Recorder::wait() { call_link(&Link::wait); }

}  // namespace troupe::compute::cuda
