#include "compute/parallel/host_collectives.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <functional>
#include <limits>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "compute/parallel/transfer_queue.h"

namespace troupe::compute {
namespace {

bool spans_hosts(const RankPlace& place) { return place.local_size < place.size; }

TransferQueue::Limits limits_for(const RankPlace& place) {
  // Within a host the receiver copies, so all is on offer, and the pieces in flight fit the cache.
  if (!spans_hosts(place)) {
    return {.piece_bytes = std::size_t{256} << 10U,
            .open_receives = 2,
            .open_sends = std::numeric_limits<std::size_t>::max()};
  }
  // MPI's handshakes queue behind the data on a link, so a long queue stalls the other direction.
  return {.piece_bytes = std::size_t{2} << 20U,
          .open_receives = 16,
          .open_sends = std::max<std::size_t>(4, place.size - 1)};
}

/// Which operands held a number whose square is not finite.
struct Faults {
  bool in_sum = false;
  bool in_term = false;
};

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
Faults
add_term(std::span<float> sum, const float* term, bool check) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  float* values = sum.data();
  if (!check) {
#pragma omp simd
    for (std::size_t i = 0; i < sum.size(); ++i) values[i] += term[i];
    return {};
  }
  unsigned in_sum = 0;
  unsigned in_term = 0;
#pragma omp simd reduction(| : in_sum, in_term)
  for (std::size_t i = 0; i < sum.size(); ++i) {
    in_sum |= values[i] * values[i] <= kLargest ? 0U : 1U;
    in_term |= term[i] * term[i] <= kLargest ? 0U : 1U;
    values[i] += term[i];
  }
  return {in_sum != 0, in_term != 0};
}

// Every rank sends each peer its share directly. MPI's own non-blocking reduce-scatter goes through
// one root, allocates whole copies of the buffer, and adds on one thread.
class HostCollectives final : public Collectives {
 public:
  explicit HostCollectives(Communicator& communicator)
      : communicator_(communicator),
        place_(communicator.place()),
        piece_bytes_(limits_for(place_).piece_bytes),
        queue_(communicator, limits_for(place_)) {}

  [[nodiscard]] int rank() const override { return place_.rank; }
  [[nodiscard]] int size() const override { return place_.size; }

  void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) override {
    checked_reduce_scatter(buffer, cuts, nullptr);
  }

  // A share's sum starts from its owner's term, and takes the others by rising rank.
  void checked_reduce_scatter(float* buffer, std::span<const std::int64_t> cuts,
                              double* note) override {
    if (size() == 1) return;
    const std::scoped_lock lock(mutex_);
    const std::size_t check = note != nullptr ? notes_.size() : kUnchecked;
    if (note != nullptr) notes_.push_back(note);
    const Matrix row = Matrix::dense(buffer, DType::kFloat32, 1, cuts.back());
    for_each_piece(row, cuts, [&](const auto& piece_of) {
      const std::span<std::byte> own = piece_of(rank());
      for (int peer = 0; peer < size(); ++peer) {
        if (peer == rank()) continue;
        queue_.send(piece_of(peer), peer);
        queue_.consume(own.size(), peer,
                       std::bind_front(&HostCollectives::add, this, own, peer, check));
      }
    });
    keep_going();
  }

  void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) override {
    if (size() == 1) return;
    const std::scoped_lock lock(mutex_);
    for_each_piece(buffer, cuts, [&](const auto& piece_of) {
      // Each rank starts with another peer, so that no rank is everyone's first.
      for (int distance = 1; distance < size(); ++distance) {
        const int from = (rank() + size() - distance) % size();
        queue_.send(piece_of(rank()), (rank() + distance) % size());
        queue_.receive(piece_of(from), from);
      }
    });
    keep_going();
  }

  void all_reduce(double* values, std::int64_t count) override {
    if (size() == 1) return;
    // A peer that waits for this rank's receives would never reach the sum.
    wait();
    const std::span sums(values, count);
    communicator_.sum(sums);
    if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); })) share_faults();
  }

  // The oldest unfinished piece of all is first in line at both its ends, so it always moves.
  void exchange(std::span<const Transfer> transfers) override {
    if (transfers.empty()) return;
    const std::scoped_lock lock(mutex_);
    for (const auto& [memory, peer, sends] : transfers) {
      for (std::size_t at = 0; at < memory.size(); at += piece_bytes_) {
        const std::span piece = memory.subspan(at, std::min(piece_bytes_, memory.size() - at));
        sends ? queue_.send(piece, peer) : queue_.receive(piece, peer);
      }
    }
    keep_going();
  }

  void wait() override {
    const std::scoped_lock lock(mutex_);
    queue_.wait_for(queue_.asked());
  }

  void mark(std::size_t number) override {
    const std::scoped_lock lock(mutex_);
    marks_.resize(std::max(marks_.size(), number + 1));
    marks_[number] = queue_.asked();
  }

  void wait_for(std::size_t number) override {
    const std::scoped_lock lock(mutex_);
    queue_.wait_for(marks_.at(number));
  }

  void progress() override {
    if (size() == 1) return;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) queue_.advance();
  }

  void abandon() noexcept override { driver_ = {}; }

  bool begin_checks() override {
    const std::scoped_lock lock(mutex_);
    notes_.clear();
    faults_.clear();
    return true;
  }

 private:
  static constexpr std::size_t kUnchecked = std::numeric_limits<std::size_t>::max();

  /// Calls `body(piece_of)` for the first piece of every share, then the second, and so on.
  template <class Body>
  void for_each_piece(const Matrix& row, std::span<const std::int64_t> cuts,
                      const Body& body) const {
    const auto length = static_cast<std::int64_t>(piece_bytes_ / size_of(row.dtype));
    std::int64_t longest = 0;
    for (int of = 0; of < size(); ++of) longest = std::max(longest, cuts[of + 1] - cuts[of]);
    for (std::int64_t offset = 0; offset < longest; offset += length) {
      body([&](int of) {
        const std::int64_t begin = std::min(cuts[of] + offset, cuts[of + 1]);
        const std::int64_t count = std::min(length, cuts[of + 1] - begin);
        return std::span(row.slice_cols(begin, count).as<std::byte>(), count * size_of(row.dtype));
      });
    }
  }

  void add(std::span<std::byte> own, int peer, std::size_t check, const std::byte* term) {
    const Faults faults =
        add_term({reinterpret_cast<float*>(own.data()), own.size() / sizeof(float)},
                 reinterpret_cast<const float*>(term), check != kUnchecked);
    const int first_peer = rank() == 0 ? 1 : 0;
    if (faults.in_sum && peer == first_peer) faults_.emplace(rank(), check);
    if (faults.in_term) faults_.emplace(peer, check);
  }

  /// Only a share's owner has seen whose terms were at fault, so it tells the others.
  void share_faults() {
    std::string seen;
    for (const auto& [of, check] : faults_) seen += fmt::format("{} {} ", of, check);
    for (const std::string& told : communicator_.all_gather(seen)) {
      std::istringstream numbers(told);
      int of = 0;
      for (std::size_t check = 0; numbers >> of >> check;) {
        if (of == rank()) *notes_.at(check) = std::numeric_limits<double>::quiet_NaN();
      }
    }
  }

  // MPI moves data only while it is being called. Within a host that is a copy, which costs the
  // same whenever it is made, so the calls between ops will do. A link would idle during each op.
  void keep_going() {
    if (!spans_hosts(place_)) return;
    // Started from here, it inherits this thread's treatment of denormal numbers.
    if (!driver_.joinable()) driver_ = std::jthread([this](const auto& stop) { drive(stop); });
    work_.notify_one();
  }

  void drive(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPause(1);
    // One call moves as little as one fragment of a piece.
    constexpr int kCalls = 4;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kPause)) {
      std::unique_lock lock(mutex_);
      if (!work_.wait(lock, stop, [this] { return !queue_.is_idle(); })) return;
      for (int call = 0; call < kCalls; ++call) queue_.advance();
    }
  }

  Communicator& communicator_;
  RankPlace place_;
  std::size_t piece_bytes_;
  /// Guards what follows, while the queue is not idle.
  std::mutex mutex_;
  std::condition_variable_any work_;
  TransferQueue queue_;
  std::vector<TransferCounts> marks_;
  /// Of each checked reduction, and the ranks and reductions whose terms were found at fault.
  std::vector<double*> notes_;
  std::set<std::pair<int, std::size_t>> faults_;
  std::jthread driver_;
};

}  // namespace

std::unique_ptr<Collectives> make_host_collectives(Communicator& communicator) {
  return std::make_unique<HostCollectives>(communicator);
}

std::int64_t host_collective_bytes(const RankPlace& place) {
  const TransferQueue::Limits limits = limits_for(place);
  return place.size == 1 ? 0 : static_cast<std::int64_t>(limits.open_receives * limits.piece_bytes);
}

}  // namespace troupe::compute
