#include "compute/parallel/host_collectives.h"

#include <algorithm>
#include <vector>

namespace troupe::compute {
namespace {

// Every rank sends each peer its share directly. MPI's own non-blocking reduce-scatter goes through
// one root, allocates whole copies of the buffer, and adds on one thread.
class HostCollectives final : public Collectives {
 public:
  explicit HostCollectives(Communicator& communicator)
      : communicator_(communicator), place_(communicator.place()) {}

  [[nodiscard]] int rank() const override { return place_.rank; }
  [[nodiscard]] int size() const override { return place_.size; }

  void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) override {
    if (size() == 1) return;
    // One reduction at a time bounds the memory for the peers' terms.
    wait();
    const auto share = [&](int of) { return std::span(buffer + cuts[of], buffer + cuts[of + 1]); };
    sum_ = share(rank());
    terms_.resize(std::max(terms_.size(), sum_.size() * (size() - 1)));
    exchange(
        [&](int to) { return std::as_bytes(share(to)); },
        [&](int from) { return std::as_writable_bytes(term(from < rank() ? from : from - 1)); });
  }

  void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) override {
    const auto share = [&](int of) {
      return std::span(buffer.slice_cols(cuts[of], 0).as<std::byte>(),
                       buffer.slice_cols(cuts[of + 1], 0).as<std::byte>());
    };
    exchange([&](int /*to*/) { return share(rank()); }, share);
  }

  void all_reduce(double* values, std::int64_t count) override {
    if (size() > 1) communicator_.sum({values, static_cast<std::size_t>(count)});
  }

  void wait() override {
    if (!transferring_) return;
    communicator_.wait();
    finish();
  }

  void progress() override {
    if (transferring_ && communicator_.test()) finish();
  }

 private:
  template <class Outgoing, class Incoming>
  void exchange(const Outgoing& outgoing, const Incoming& incoming) {
    // Each rank starts with another peer, so that no rank is everyone's first.
    for (int distance = 1; distance < size(); ++distance) {
      const int from = (rank() + size() - distance) % size();
      const int to = (rank() + distance) % size();
      if (const auto bytes = incoming(from); !bytes.empty()) communicator_.receive(bytes, from);
      if (const auto bytes = outgoing(to); !bytes.empty()) communicator_.send(bytes, to);
      transferring_ = true;
    }
  }

  std::span<float> term(int index) {
    return std::span(terms_).subspan(index * sum_.size(), sum_.size());
  }

  void finish() {
    transferring_ = false;
    if (sum_.empty()) return;
    // A block of the sum stays in the cache while all of its terms are added.
    constexpr std::int64_t kBlock = 2048;
    const std::int64_t count = std::ssize(sum_);
#pragma omp parallel for
    for (std::int64_t first = 0; first < count; first += kBlock) {
      const std::int64_t end = std::min(first + kBlock, count);
      for (int peer = 0; peer < size() - 1; ++peer) {
        const float* addend = term(peer).data();
        float* sum = sum_.data();
#pragma omp simd
        for (std::int64_t i = first; i < end; ++i) sum[i] += addend[i];
      }
    }
    sum_ = {};
  }

  Communicator& communicator_;
  RankPlace place_;
  bool transferring_ = false;
  /// This rank's share of the reduction under way, and the peers' terms for it, by rank.
  std::span<float> sum_;
  std::vector<float> terms_;
};

}  // namespace

std::unique_ptr<Collectives> make_host_collectives(Communicator& communicator) {
  return std::make_unique<HostCollectives>(communicator);
}

}  // namespace troupe::compute
