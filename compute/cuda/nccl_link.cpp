// The communicator is non-blocking, which is what makes it safe to abort: no call waits inside NCCL
// for a rank that may be dead.
#include <fmt/core.h>
#include <nccl.h>

#include <cstring>
#include <deque>
#include <string>
#include <utility>

#include "compute/cuda/links.h"
#include "compute/cuda/status.h"
#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

/// Closing waits for the other ranks, which after a failure may never close.
constexpr Seconds kClosingTimeout(5);

ncclUniqueId agree_on_id(Communicator& communicator) {
  ncclUniqueId id{};
  const bool made = communicator.place().rank == 0 && ncclGetUniqueId(&id) == ncclSuccess;
  const std::string bytes = communicator.broadcast({id.internal, made ? sizeof id.internal : 0});
  if (bytes.empty()) {
    throw DeviceError(fmt::format("NCCL cannot start on rank 0: {}", ncclGetLastError(nullptr)));
  }
  std::memcpy(id.internal, bytes.data(), sizeof id.internal);
  return id;
}

/// Measures how long a stream stands waiting for others, without making the host wait.
class WaitTimer {
 public:
  explicit WaitTimer(cudaStream_t stream) : stream_(stream) {}

  void wait_for(const Event& event) {
    if (spare_.empty()) spare_.push_back({make_timed_event(), make_timed_event()});
    const Span& span = pending_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    record(span.start, stream_);
    check(cudaStreamWaitEvent(stream_, event.get(), cudaEventWaitDefault), "wait for a collective");
    record(span.end, stream_);
  }

  /// Of the waits that have ended since the last call.
  double take_seconds() {
    double seconds = 0;
    for (; !pending_.empty(); pending_.pop_front()) {
      float milliseconds = 0;
      Span& span = pending_.front();
      if (cudaEventElapsedTime(&milliseconds, span.start.get(), span.end.get()) != cudaSuccess) {
        cudaGetLastError();  // Not yet, or a failure that the next wait for the GPU reports.
        break;
      }
      seconds += milliseconds / 1000.0;
      spare_.push_back(std::move(span));
    }
    return seconds;
  }

 private:
  struct Span {
    Event start;
    Event end;
  };

  cudaStream_t stream_;
  std::deque<Span> pending_;
  std::vector<Span> spare_;
};

class NcclLink final : public Link {
 public:
  NcclLink(Gpu& gpu, Communicator& communicator, Seconds timeout)
      : communicator_(communicator),
        main_(gpu.stream()),
        place_(communicator.place()),
        timeout_(timeout) {
    // First, so that no failure of this rank's own can leave the others in the broadcast.
    const ncclUniqueId id = agree_on_id(communicator);
    stream_ = make_stream(/*urgent=*/true);
    event_ = make_event();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(ncclCommInitRankConfig(&comm_, place_.size, id, place_.rank, &config));
  }

  ~NcclLink() override {
    if (comm_ == nullptr) return;
    timeout_ = std::min(timeout_, kClosingTimeout);
    try {
      complete(ncclCommFinalize(comm_));
      ncclCommDestroy(comm_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has been aborted instead.
    }
  }

  [[nodiscard]] int rank() const override { return place_.rank; }
  [[nodiscard]] int size() const override { return place_.size; }

  // NCCL's own reduce-scatter and all-gather need equal shares. One rooted call per share moves the
  // same bytes in one launch, in place.

  void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) override {
    for_each_share(cuts, [&](std::int64_t first, std::int64_t count, int owner) {
      return ncclReduce(buffer + first, buffer + first, count, ncclFloat32, ncclSum, owner, comm_,
                        stream_.get());
    });
  }

  void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) override {
    for_each_share(cuts, [&](std::int64_t first, std::int64_t count, int owner) {
      void* share = buffer.slice_cols(first, count).data;
      return ncclBroadcast(share, share, count * size_of(buffer.dtype), ncclUint8, owner, comm_,
                           stream_.get());
    });
  }

  void all_reduce(double* values, std::int64_t count) override {
    begin();
    complete(ncclAllReduce(values, values, count, ncclFloat64, ncclSum, comm_, stream_.get()));
  }

  void exchange(std::span<const Transfer> transfers) override {
    in_one_launch(std::ssize(transfers), [&](std::int64_t i) {
      const auto& [memory, peer, sends] = transfers[i];
      return sends ? ncclSend(memory.data(), memory.size(), ncclUint8, peer, comm_, stream_.get())
                   : ncclRecv(memory.data(), memory.size(), ncclUint8, peer, comm_, stream_.get());
    });
  }

  void wait() override {
    record(event_, stream_.get());
    timer_.wait_for(event_);
  }

  void mark(std::size_t number) override {
    while (marks_.size() <= number) marks_.push_back(make_event());
    record(marks_[number], stream_.get());
  }

  void wait_for(std::size_t number) override {
    if (number >= marks_.size()) return wait();
    timer_.wait_for(marks_[number]);
  }

  void check_health(Seconds waited) override {
    is_ready(waited);
    if (const double seconds = timer_.take_seconds(); seconds > 0) {
      communicator_.note_device_wait(seconds);
    }
  }

 private:
  void begin() {
    check_health({});
    follow(stream_.get(), main_, event_);
  }

  template <class Call>
  void for_each_share(std::span<const std::int64_t> cuts, Call call) {
    in_one_launch(size(), [&](std::int64_t owner) {
      const std::int64_t count = cuts[owner + 1] - cuts[owner];
      return count > 0 ? call(cuts[owner], count, static_cast<int>(owner)) : ncclSuccess;
    });
  }

  template <class Call>
  void in_one_launch(std::int64_t calls, Call call) {
    begin();
    require(ncclGroupStart());
    ncclResult_t result = ncclSuccess;
    for (std::int64_t i = 0; i < calls && is_fine(result); ++i) result = call(i);
    const ncclResult_t ended = ncclGroupEnd();
    require(result);
    complete(ended);
  }

  static bool is_fine(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
  }

  void require(ncclResult_t result) {
    if (is_fine(result)) return;
    fail(fmt::format("NCCL failed: {}. {}", ncclGetErrorString(result), ncclGetLastError(comm_)));
  }

  /// Waits until the call has taken effect. Only then is its work on the stream.
  void complete(ncclResult_t result) {
    require(result);
    poll([&](Seconds waited) { return is_ready(waited); });
  }

  bool is_ready(Seconds waited) {
    if (!failure_.empty()) throw DeviceError(failure_);
    ncclResult_t state = ncclSuccess;
    require(ncclCommGetAsyncError(comm_, &state));
    require(state);
    if (waited > timeout_) {
      fail(fmt::format("waited {:g} s (parallel.timeout_s) for the GPU and the other ranks",
                       timeout_.count()));
    }
    return state == ncclSuccess;
  }

  [[noreturn]] void fail(const std::string& reason) {
    failure_ = reason;
    if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
    throw DeviceError(failure_);
  }

  Communicator& communicator_;
  cudaStream_t main_;
  WaitTimer timer_{main_};
  RankPlace place_;
  Seconds timeout_;
  Stream stream_;
  Event event_;
  std::vector<Event> marks_;
  ncclComm_t comm_ = nullptr;
  std::string failure_;
};

}  // namespace

std::unique_ptr<Link> make_nccl_link(Gpu& gpu, Communicator& communicator, Seconds timeout) {
  return std::make_unique<NcclLink>(gpu, communicator, timeout);
}

}  // namespace troupe::compute::cuda
