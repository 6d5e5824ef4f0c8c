// NCCL's double. Ranks may be threads or processes: they exchange files in a temporary folder.
#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

#include "tests/compute/cuda/emulation/device.h"

namespace troupe::emulation {
namespace {

namespace fs = std::filesystem;

struct Member {
  fs::path folder;
  int rank = 0;
  int size = 0;
  bool aborted = false;
  std::int64_t calls = 0;
  /// The copies so far between two ranks, by sender and receiver.
  std::map<std::pair<int, int>, std::int64_t> copies;

  [[nodiscard]] fs::path letter(std::int64_t call, int from, int to) const {
    return folder / fmt::format("{}-{}.{}", call, from, to);
  }

  void post(const std::string& bytes, const fs::path& path) const {
    const fs::path draft = letter(-1, rank, rank);
    std::ofstream(draft, std::ios::binary) << bytes;
    std::error_code gone;  // With a rank that has given up.
    fs::rename(draft, path, gone);
  }
};

std::optional<std::string> take_letter(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::string bytes = (std::ostringstream() << file.rdbuf()).str();
  fs::remove(path);
  return bytes;
}

/// One rank's side of one call: it sends each rank, itself included, the same bytes.
class Exchange {
 public:
  explicit Exchange(std::shared_ptr<Member> member)
      : member_(std::move(member)), call_(member_->calls++) {}

  /// Every rank's bytes, once all have come.
  std::optional<std::vector<std::string>> attempt(const std::string& mine) {
    const Member& self = *member_;
    for (; sent_ < self.size; ++sent_) self.post(mine, self.letter(call_, self.rank, sent_));
    while (std::ssize(received_) < self.size) {
      auto bytes = take_letter(self.letter(call_, static_cast<int>(received_.size()), self.rank));
      if (!bytes) return std::nullopt;
      received_.push_back(std::move(*bytes));
    }
    return received_;
  }

 private:
  std::shared_ptr<Member> member_;
  std::int64_t call_;
  int sent_ = 0;
  std::vector<std::string> received_;
};

}  // namespace
}  // namespace troupe::emulation

struct ncclComm : troupe::emulation::Counted {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<troupe::emulation::Member> member;
  /// What is in progress. Each takes effect only when ncclCommGetAsyncError finds it done.
  std::vector<std::function<bool()>> unfinished;
  bool asked_before = false;
};

namespace troupe::emulation {
namespace {

constexpr int kEveryRank = -1;

thread_local int group_depth = 0;
thread_local std::vector<std::pair<ncclComm_t, std::function<bool()>>> grouped;

template <class Call>
ncclResult_t call(Call body) {
  return answer(ncclInvalidUsage, body);
}

struct Collective {
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  /// The rank that gives, or kEveryRank for a sum; and the rank that receives.
  int giver;
  int receiver;

  [[nodiscard]] std::size_t bytes() const {
    require(type == ncclUint8 || type == ncclFloat32 || type == ncclFloat64,
            "a type that the double lacks");
    return count * (type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8);
  }

  [[nodiscard]] std::string signature() const {
    return fmt::format("{:20} {:2} {:6} {:6} ", count, static_cast<int>(type), giver, receiver);
  }

  template <class T>
  void sum(const std::vector<std::string>& parts) const {
    std::vector<T> values(count);
    std::fill_n(static_cast<T*>(to), count, T{});
    for (std::size_t rank = controls().nccl_drops_a_rank ? 1 : 0; rank < parts.size(); ++rank) {
      std::memcpy(values.data(), &parts[rank][signature().size()], bytes());
      for (std::size_t i = 0; i < count; ++i) static_cast<T*>(to)[i] += values[i];
    }
  }

  bool attempt(Exchange& exchange, int rank) const {
    require(is_on_device(from, bytes()) && is_on_device(to, bytes()),
            "a collective's buffer is not within device memory");
    const auto parts =
        exchange.attempt(signature().append(static_cast<const char*>(from), bytes()));
    if (!parts) return false;
    for (const std::string& part : *parts) {
      require(part.starts_with(signature()), "the ranks called different collectives");
    }
    if (receiver != kEveryRank && receiver != rank) return true;
    if (giver != kEveryRank) {
      std::memcpy(to, &parts->at(giver)[signature().size()], bytes());
    } else if (type == ncclFloat32) {
      sum<float>(*parts);
    } else {
      sum<double>(*parts);
    }
    return true;
  }
};

ncclResult_t start(const Collective& collective, ncclRedOp_t op, ncclComm_t comm,
                   cudaStream_t stream) {
  return call([&] {
    require(op == ncclSum, "a reduction that the double lacks");
    require(comm->unfinished.empty(), "a call to NCCL while another is in progress");
    require(!is_capturing(stream), "a captured collective, which all ranks would have to capture");
    const auto put_on_stream = [=, member = comm->member] {
      enqueue(stream, [=, exchange = Exchange(member)]() mutable {
        return member->aborted || collective.attempt(exchange, member->rank);
      });
      return true;
    };
    if (group_depth > 0) {
      grouped.emplace_back(comm, put_on_stream);
      return ncclSuccess;
    }
    comm->unfinished.emplace_back(put_on_stream);
    return ncclInProgress;
  });
}

/// `attempt` is given the copy's letter, and tells whether it is done.
template <class Attempt>
ncclResult_t start_copy(int from, int to, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
                        Attempt attempt) {
  return call([&] {
    require(type == ncclUint8 && from != to, "a copy that the double lacks");
    require(group_depth > 0, "a copy outside a group, where two could wait for each other");
    require(comm->unfinished.empty(), "a call to NCCL while another is in progress");
    require(!is_capturing(stream), "a captured copy, which both ranks would have to capture");
    // Numbers below -1 keep these letters apart from the collectives'.
    const fs::path letter = comm->member->letter(-2 - comm->member->copies[{from, to}]++, from, to);
    grouped.emplace_back(comm, [=, member = comm->member] {
      enqueue(stream, [=] { return member->aborted || attempt(letter); });
      return true;
    });
    return ncclSuccess;
  });
}

void leave(ncclComm_t comm) {
  Member& member = *comm->member;
  member.aborted = true;
  std::error_code in_use;
  for (const fs::path& letter : fs::directory_iterator(member.folder, in_use)) {
    if (letter.extension() == fmt::format(".{}", member.rank)) fs::remove(letter);
  }
  fs::remove(member.folder, in_use);
  delete comm;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "the emulator refused a call"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const std::string pattern = fs::temp_directory_path() / "troupe-nccl-XXXXXX";
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return call([&] {
    require(config->magic == 0xCAFEBEEF && config->blocking == 0,
            "a communicator that could not be aborted safely");
    const auto member = std::make_shared<Member>(Member{id.internal, rank, size});
    *comm = new ncclComm{{}, member};
    (*comm)->unfinished.emplace_back(
        [exchange = Exchange(member), gpu = std::to_string(current_gpu())]() mutable {
          const auto gpus = exchange.attempt(gpu);
          require(!gpus || std::ranges::count(*gpus, gpu) == 1, "two ranks of NCCL on one GPU");
          return gpus.has_value();
        });
    return ncclInProgress;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return call([&] {
    // Nothing is ever ready at the first asking.
    if (!comm->unfinished.empty() && std::exchange(comm->asked_before, true)) {
      std::erase_if(comm->unfinished, [](const auto& finish) { return finish(); });
      comm->asked_before = !comm->unfinished.empty();
    }
    *state = comm->unfinished.empty() ? ncclSuccess : ncclInProgress;
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return call([&] {
    require(group_depth > 0, "ending a group that was not started");
    if (--group_depth > 0 || grouped.empty()) return ncclSuccess;
    for (auto& [comm, finish] : std::exchange(grouped, {})) comm->unfinished.push_back(finish);
    return ncclInProgress;
  });
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return start({from, to, count, type, kEveryRank, root}, op, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return start({from, to, count, type, root, kEveryRank}, ncclSum, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return start({from, to, count, type, kEveryRank, kEveryRank}, op, comm, stream);
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const auto attempt = [=, member = comm->member](const fs::path& letter) {
    require(is_on_device(from, count), "a sent buffer is not within device memory");
    member->post({static_cast<const char*>(from), count}, letter);
    return true;
  };
  return start_copy(comm->member->rank, peer, type, comm, stream, attempt);
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return start_copy(peer, comm->member->rank, type, comm, stream, [=](const fs::path& letter) {
    require(is_on_device(to, count), "a receiving buffer is not within device memory");
    const auto bytes = take_letter(letter);
    require(!bytes || bytes->size() == count, "the two sides of a copy differ in size");
    if (bytes) std::memcpy(to, bytes->data(), count);
    return bytes.has_value();
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return call([&] {
    comm->unfinished.emplace_back([] { return true; });
    return ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return call([&] {
    require(comm->unfinished.empty(), "destroying a communicator while a call is in progress");
    leave(comm);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return call([&] {
    ++observations().nccl_aborts;
    leave(comm);
    return ncclSuccess;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulation
