#include "compute/parallel/mpi_communicator.h"

#include <mpi.h>

#include <algorithm>
#include <numeric>

namespace troupe::compute {
namespace {

// MPI counts in ints.
constexpr std::size_t kLargestMessage = std::size_t{1} << 30U;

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
    int size = static_cast<int>(bytes.size());
    MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::string result(bytes);
    result.resize(size);
    MPI_Bcast(result.data(), size, MPI_BYTE, 0, MPI_COMM_WORLD);
    return result;
  }

  // MPI does not promise that an all-reduce gives every rank the same bits; a broadcast does.
  void sum(std::span<double> values) override {
    const int count = static_cast<int>(values.size());
    const bool is_root = place_.rank == 0;
    MPI_Reduce(is_root ? MPI_IN_PLACE : values.data(), is_root ? values.data() : nullptr, count,
               MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Bcast(values.data(), count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }

  void send(std::span<const std::byte> bytes, int to) override { start(MPI_Isend, bytes, to); }
  void receive(std::span<std::byte> bytes, int from) override { start(MPI_Irecv, bytes, from); }

  bool test() override {
    int done = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) requests_.clear();
    return done != 0;
  }

  void wait() override {
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    requests_.clear();
  }

 private:
  template <class Transfer, class Byte>
  void start(Transfer transfer, std::span<Byte> bytes, int peer) {
    for (std::size_t done = 0; done < bytes.size(); done += kLargestMessage) {
      const auto count = static_cast<int>(std::min(kLargestMessage, bytes.size() - done));
      transfer(bytes.data() + done, count, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
               &requests_.emplace_back());
    }
  }

  RankPlace place_;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator() {
  return std::make_unique<MpiCommunicator>();
}

}  // namespace troupe::compute
