// The CUDA runtime's double.
#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "tests/compute/cuda/emulation/hardware.h"
#include "tests/compute/cuda/emulation/streams.h"

namespace troupe::emulation {
namespace {

/// The least of any supported GPU.
constexpr std::size_t kSharedBytes = 99 << 10;

struct Pinned : Counted {
  std::vector<std::byte> bytes;
};

std::map<const void*, Pinned> pinned;
std::map<const void*, std::size_t> shared_limits;
std::set<cudaStream_t> streams;
thread_local int captures_of_this_thread = 0;

template <class Call>
cudaError_t call(Call body) {
  return answer(cudaErrorInvalidValue, [&] {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return cudaSuccess;
    } else {
      return body();
    }
  });
}

/// For the calls that may wait for the device.
template <class Call>
cudaError_t call_outside_capture(Call body) {
  return call([&] {
    require(captures_of_this_thread == 0, "allocating, freeing or waiting during a capture");
    return body();
  });
}

template <class Object>
cudaError_t destroy(Object* object) {
  return call([&] { delete object; });
}

/// Other threads get the device while this one waits for their ranks.
template <class Attempt>
cudaError_t block_on(Attempt attempt) {
  while (true) {
    const cudaError_t status = call_outside_capture(attempt);
    if (status != cudaErrorNotReady) return status;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

cudaError_t finish_current_gpu() {
  return block_on([] {
    for (cudaStream_t stream : streams) {
      if (stream->timeline->gpu != current_gpu()) continue;
      if (const cudaError_t status = advance_to(end_of(stream->timeline))) return status;
    }
    return cudaSuccess;
  });
}

bool is_pinned(const void* memory, std::size_t bytes) {
  const auto after = pinned.upper_bound(memory);
  if (after == pinned.begin()) return false;
  const std::vector<std::byte>& block = std::prev(after)->second.bytes;
  return static_cast<const std::byte*>(memory) + bytes <= block.data() + block.size();
}

void enqueue_copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                  cudaStream_t stream) {
  const auto is_there = [=](const void* memory, cudaMemcpyKind kind_with_it_on_host) {
    return kind == kind_with_it_on_host ? is_pinned(memory, bytes) : is_on_device(memory, bytes);
  };
  // Pageable memory is read before the call returns.
  std::optional<std::string> staged;
  if (kind == cudaMemcpyHostToDevice && !is_pinned(from, bytes)) {
    require(!is_capturing(stream), "a captured copy from pageable memory");
    staged.emplace(static_cast<const char*>(from), bytes);
  }
  enqueue(stream, [=] {
    require(
        is_there(to, cudaMemcpyDeviceToHost) && (staged || is_there(from, cudaMemcpyHostToDevice)),
        "a copy outside the device or pinned memory that its kind names");
    std::memcpy(to, staged ? staged->data() : from, bytes);
    return true;
  });
}

}  // namespace

cudaError_t launch_kernel(const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                          cudaStream_t stream, std::function<void()> body) {
  return call([&] {
    require(grid.x >= 1 && grid.x < 1U << 31U && grid.y >= 1 && grid.y <= 65535 && grid.z == 1 &&
                block.x >= 1 && block.x <= 1024 && block.y * block.z == 1,
            "a launch with an impossible grid");
    require(shared_bytes <= std::max<std::size_t>(shared_limits[kernel], 48 << 10),
            "a launch with more shared memory than the kernel may have");
    ++observations().kernel_launches;
    enqueue(stream, [=, body = std::move(body)] {
      run_grid(grid, block, shared_bytes, body);
      return true;
    });
  });
}

// The functions below have C linkage, which makes them the ones that the headers declare.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

// ---- Devices

cudaError_t cudaDriverGetVersion(int* version) {
  return call([&] { *version = controls().driver_version.value_or(CUDART_VERSION); });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] {
    if (controls().driver_version.value_or(CUDART_VERSION) / 1000 < CUDART_VERSION / 1000) {
      return cudaErrorInsufficientDriver;
    }
    *count = controls().gpus;
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return call([&] {
    require(gpu >= 0 && gpu < controls().gpus, "no such GPU");
    *properties = {};
    std::ranges::copy("Emulated GPU", properties->name);
    properties->uuid.bytes[7] = static_cast<char>(gpu);
    properties->major = controls().major_capability;
    // Few, so that small operands already make blocks take several turns.
    properties->multiProcessorCount = 2;
    properties->totalGlobalMem = kDeviceBytes;
    properties->sharedMemPerBlockOptin = kSharedBytes;
  });
}

cudaError_t cudaSetDevice(int gpu) {
  return call([&] {
    require(gpu >= 0 && gpu < controls().gpus, "no such GPU");
    current_gpu() = gpu;
  });
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no CUDA-capable device is detected"
                                     : "the emulator refused a call or a kernel";
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute name, int value) {
  return call([&] {
    require(name == cudaFuncAttributeMaxDynamicSharedMemorySize &&
                static_cast<std::size_t>(value) <= kSharedBytes,
            "asking for more shared memory than the GPU has");
    shared_limits[kernel] = value;
  });
}

// ---- Memory

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return call_outside_capture([&] {
    *memory = allocate_on_device(bytes);
    return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* memory) {
  finish_current_gpu();
  return call_outside_capture([&] { free_on_device(memory); });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] { *free = *total = kDeviceBytes; });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return call_outside_capture([&] {
    std::vector<std::byte> block(bytes, kGarbage);
    *memory = block.data();
    pinned[*memory].bytes = std::move(block);
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return call_outside_capture(
      [&] { require(pinned.erase(memory) == 1, "freeing what is not pinned memory"); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] { enqueue_copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    enqueue(stream, [=] {
      require(is_on_device(to, bytes), "clearing what is not device memory");
      std::memset(to, value, bytes);
      return true;
    });
  });
}

// ---- Streams and events

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call([&] {
    require(flags == cudaStreamNonBlocking, "a stream that synchronizes with the default one");
    *stream = new CUstream_st;
    (*stream)->timeline = std::make_shared<Timeline>(
        Timeline{.number = observations().streams_created[current_gpu()]++, .gpu = current_gpu()});
    streams.insert(*stream);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  // Its work still runs, so whatever that uses must still exist.
  block_on([&] { return advance_to(end_of(stream->timeline)); });
  return call([&] {
    stream->timeline->pending.clear();
    streams.erase(stream);
    delete stream;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&] {
    *event = new CUevent_st;
    (*event)->is_timed = (flags & cudaEventDisableTiming) == 0;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    require(stream != nullptr && !stream->capture, "an event on the default or a capturing stream");
    require(event->gpu == stream->timeline->gpu, "an event on a stream of another GPU");
    if (event->is_timed) {
      event->reached = std::make_shared<decltype(event->reached)::element_type>();
      enqueue(stream, [reached = event->reached] {
        *reached = std::chrono::steady_clock::now();
        return true;
      });
    }
    event->mark = end_of(stream->timeline);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] {
    require(stream != nullptr && !stream->capture, "a wait on the default or a capturing stream");
    if (!event->mark.timeline) return;
    const StreamPair pair{stream->timeline->number, event->mark.timeline->number};
    observations().waits.insert(pair);
    if (pair != controls().dropped_wait) stream->timeline->pending.push_back({event->mark, {}});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call_outside_capture([&] {
    ++observations().host_waits;
    return advance_to(event->mark);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return block_on([&] {
    ++observations().host_waits;
    return advance_to(event->mark);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call_outside_capture([&] {
    require(start->reached && end->reached, "timing an event that is untimed or was not recorded");
    if (!*start->reached || !*end->reached) return cudaErrorNotReady;
    *milliseconds =
        std::chrono::duration<float, std::milli>(**end->reached - **start->reached).count();
    return cudaSuccess;
  });
}

// ---- Graphs

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&] {
    require(stream != nullptr && !stream->capture, "capturing the default or a capturing stream");
    require(mode == cudaStreamCaptureModeThreadLocal, "a capture that restricts other threads");
    stream->capture = std::make_unique<CUgraph_st>();
    ++captures_of_this_thread;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&] {
    require(is_capturing(stream) && captures_of_this_thread > 0,
            "ending a capture that this thread did not begin");
    *graph = stream->capture.release();
    --captures_of_this_thread;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, std::size_t* count) {
  return call([&] { *count = graph->nodes.size(); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call([&] {
    *executable = new CUgraphExec_st;
    (*executable)->nodes = graph->nodes;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&] {
    require(!is_capturing(stream), "launching a graph during a capture");
    ++observations().graph_launches;
    for (const Work& node : executable->nodes) enqueue(stream, node);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulation
