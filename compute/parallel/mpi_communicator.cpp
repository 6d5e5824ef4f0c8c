#include "compute/parallel/mpi_communicator.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>
#include <numeric>

namespace troupe::compute {
namespace {

// MPI counts in ints.
constexpr std::size_t kLargestMessage = std::size_t{1} << 30U;

/// The messages of one direction, from the oldest unfinished one on.
class Requests {
 public:
  MPI_Request* add(bool ends_transfer) {
    if (ends_transfer) ++transfers_;
    return &messages_.emplace_back(Message{MPI_REQUEST_NULL, ends_transfer}).request;
  }

  [[nodiscard]] MPI_Request oldest() const {
    return messages_.empty() ? MPI_REQUEST_NULL : messages_.front().request;
  }

  void drop_oldest() {
    if (messages_.front().ends_transfer) --transfers_;
    messages_.pop_front();
  }

  /// Returns the number of transfers that are left.
  std::int64_t drop_finished() {
    for (int done = 0; !messages_.empty(); drop_oldest()) {
      MPI_Test(&messages_.front().request, &done, MPI_STATUS_IGNORE);
      if (done == 0) break;
    }
    return transfers_;
  }

 private:
  struct Message {
    MPI_Request request;
    bool ends_transfer;
  };

  std::deque<Message> messages_;
  std::int64_t transfers_ = 0;
};

// MPI's default error handler ends the job, so return codes need no checks.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator() {
    MPI_Comm_rank(MPI_COMM_WORLD, &place_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place_.size);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place_.rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place_.local_rank);
    MPI_Comm_size(host, &place_.local_size);
    MPI_Comm_free(&host);
  }

  [[nodiscard]] RankPlace place() const override { return place_; }

  std::vector<std::string> all_gather(std::string_view bytes) override {
    const std::scoped_lock lock(mutex_);
    const int size = static_cast<int>(bytes.size());
    std::vector<int> sizes(place_.size);
    MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::vector<int> offsets(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
    std::string joined(offsets.back() + sizes.back(), '\0');
    MPI_Allgatherv(bytes.data(), size, MPI_BYTE, joined.data(), sizes.data(), offsets.data(),
                   MPI_BYTE, MPI_COMM_WORLD);
    std::vector<std::string> all;
    all.reserve(sizes.size());
    for (int rank = 0; rank < place_.size; ++rank)
      all.push_back(joined.substr(offsets[rank], sizes[rank]));
    return all;
  }

  std::string broadcast(std::string_view bytes) override {
    const std::scoped_lock lock(mutex_);
    int size = static_cast<int>(bytes.size());
    MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::string result(bytes);
    result.resize(size);
    MPI_Bcast(result.data(), size, MPI_BYTE, 0, MPI_COMM_WORLD);
    return result;
  }

  // MPI does not promise that an all-reduce gives every rank the same bits; a broadcast does.
  void sum(std::span<double> values) override {
    const std::scoped_lock lock(mutex_);
    const int count = static_cast<int>(values.size());
    const bool is_root = place_.rank == 0;
    MPI_Reduce(is_root ? MPI_IN_PLACE : values.data(), is_root ? values.data() : nullptr, count,
               MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Bcast(values.data(), count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }

  void send(std::span<const std::byte> bytes, int to) override {
    start(MPI_Isend, bytes, to, sends_);
  }
  void receive(std::span<std::byte> bytes, int from) override {
    start(MPI_Irecv, bytes, from, receives_);
  }

  TransferCounts unfinished(bool block) override {
    const std::scoped_lock lock(mutex_);
    if (block) {
      std::array oldest = {sends_.oldest(), receives_.oldest()};
      int ended = MPI_UNDEFINED;
      MPI_Waitany(static_cast<int>(oldest.size()), oldest.data(), &ended, MPI_STATUS_IGNORE);
      if (ended != MPI_UNDEFINED) (ended == 0 ? sends_ : receives_).drop_oldest();
    }
    return {sends_.drop_finished(), receives_.drop_finished()};
  }

 private:
  template <class Transfer, class Byte>
  void start(Transfer transfer, std::span<Byte> bytes, int peer, Requests& requests) {
    const std::scoped_lock lock(mutex_);
    for (std::size_t done = 0; done < bytes.size(); done += kLargestMessage) {
      const std::size_t count = std::min(kLargestMessage, bytes.size() - done);
      transfer(bytes.data() + done, static_cast<int>(count), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
               requests.add(/*ends_transfer=*/done + count == bytes.size()));
    }
  }

  RankPlace place_;
  /// Lets one thread into MPI at a time.
  std::mutex mutex_;
  Requests sends_;
  Requests receives_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator() {
  return std::make_unique<MpiCommunicator>();
}

}  // namespace troupe::compute
