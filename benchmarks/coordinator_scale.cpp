// Usage: coordinator_scale [WORKERS...]     by default 256 1024 4096, in $TMPDIR
//
// The real link, watchdog, coordinator and janitor serve simulated workers. These are threads of
// another process, each with its own TLS connection on loopback. They send heartbeats, write and
// sync real shards, and send receipts, but train nothing. Their state is cut as that of a model of
// 32 blocks with AdamW is, so the index has its true size; only the rows are short.
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <caf/send.hpp>
#include <cstdio>
#include <ctime>
#include <thread>

#include "actors/coordinator.h"
#include "actors/helpers.h"
#include "actors/lifeline.h"
#include "actors/watchdog.h"
#include "checkpoint/bundle/thread_team.h"
#include "checkpoint/catalog.h"
#include "compute/parallel/solo_communicator.h"
#include "diagnostics/log.h"

namespace troupe::actors {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSaves = 3;
constexpr int kBlocks = 32;
constexpr int kMatricesPerBlock = 7;
constexpr std::int64_t kRows = 4096;

class SimulatedWorkers {
 public:
  SimulatedWorkers(Path run, int count, const LinkKey& key, std::uint16_t port)
      : run_(std::move(run)),
        link_(key, {[this](PeerId peer, const std::string& frame) { receive(peer, frame); },
                    [](PeerId, const std::string&) { std::_Exit(0); }}) {
    for (int block = 0; block < kBlocks; ++block) {
      for (int matrix = 0; matrix < kMatricesPerBlock; ++matrix) {
        layout_.variables.push_back(
            {fmt::format("blocks/{}/{}/weight", block, matrix), {kRows, 1}});
      }
    }
    for (int rank = 0; rank < count; ++rank) peers_.push_back(link_.connect({"127.0.0.1"}, port));
  }

  /// Until the coordinator's process ends.
  [[noreturn]] void serve() {
    while (true) {
      for (int rank = 0; rank < std::ssize(peers_); ++rank) {
        send(rank, messages::Heartbeat{.rank = rank});
      }
      std::this_thread::sleep_for(Seconds(1));
    }
  }

 private:
  void send(std::size_t rank, const messages::ToCoordinator& message) {
    link_.send(peers_[rank], messages::encode(message));
  }

  /// All start to write once the last has been told to.
  void receive(PeerId /*peer*/, const std::string& frame) {
    const auto message = messages::decode<messages::ToRank>(frame);
    const auto* order = std::get_if<messages::WriteShard>(&message);
    if (order == nullptr || ++orders_ % peers_.size() != 0) return;
    writing_ = std::jthread([this, attempt = order->attempt] {
      constexpr std::size_t kThreads = 16;
      std::array<std::optional<checkpoint::CopyBuffer>, kThreads> buffers;
      for (auto& buffer : buffers) buffer.emplace(1);
      checkpoint::ThreadTeam().run(peers_.size(), kThreads, [&](std::size_t rank, std::size_t at) {
        checkpoint::SaveProgress progress;
        send(rank,
             write_shard(local_file_system(), shard_of(rank, attempt), *buffers[at], progress));
      });
    });
  }

  /// An equal run of each block's rows.
  checkpoint::ShardRequest shard_of(int rank, const checkpoint::SaveAttempt& attempt) {
    checkpoint::ShardRequest shard{
        .run = run_, .attempt = attempt, .rank = rank, .layout = layout_};
    const auto cut = [&](int at) { return kMatricesPerBlock * kRows * at / std::ssize(peers_); };
    for (std::size_t index = 0; index < layout_.variables.size(); ++index) {
      const std::int64_t first = kRows * static_cast<std::int64_t>(index % kMatricesPerBlock);
      const Range rows{std::clamp(cut(rank) - first, {}, kRows),
                       std::clamp(cut(rank + 1) - first, {}, kRows)};
      if (rows.empty()) continue;
      for (const char* slot : {"", "m", "v"}) {
        shard.pieces.push_back({layout_.variables[index].path, slot, rows, values_.data()});
      }
    }
    return shard;
  }

  Path run_;
  checkpoint::StateLayout layout_{.slots = {"m", "v"}};
  std::vector<float> values_ = std::vector<float>(kRows, 1);
  std::vector<PeerId> peers_;
  std::size_t orders_ = 0;
  std::jthread writing_;
  Link link_;
};

double peak_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// A run of a tiny model, of which the janitor uses only the folder and the settings.
training::Run open_run_in(const Path& scratch, compute::Communicator& alone) {
  FileSystem& fs = local_file_system();
  write_file(fs, scratch / "text", std::string(1000, 'a'));
  return training::open_run(
      fs, alone,
      {fs,
       {"run.dir=" + (scratch / "run").string(), "data.train=" + (scratch / "text").string(),
        "run.device=cpu", "run.threads=1", "model.layers=1"}});
}

/// Prints a row of the table, and ends the process. It tells the workers its port through `pipe`.
[[noreturn]] void coordinate(const Path& scratch, int workers, const LinkKey& key, int pipe) {
  diagnostics::log().show_only_errors();
  compute::SoloCommunicator alone;
  const training::Run run = open_run_in(scratch, alone);
  QuietScheduler config;
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const double idle_mib = peak_mib();

  messages::WatchdogActor watchdog;
  std::atomic<Clock::time_point> last_receipt;
  const auto receive = [&](PeerId peer, const std::string& frame) {
    auto message = messages::decode<messages::ToCoordinator>(frame);
    if (std::holds_alternative<checkpoint::ShardReceipt>(message)) last_receipt = Clock::now();
    caf::anon_send(watchdog, messages::FromPeer{peer, std::move(message)});
  };
  Link link(key, {receive, [&](PeerId peer, const std::string& reason) {
                    caf::anon_send(watchdog, messages::Disconnected{peer, reason});
                  }});
  ConsoleServer consoles([](PeerId, const messages::ConsoleRequest&) {});
  Bailout bailout;
  const std::vector<std::string> hosts(workers, "localhost");
  watchdog = spawn_watchdog(system, {hosts, Seconds(600), link, bailout});
  const auto coordinator =
      spawn_coordinator(system, {.settings = run.trainer->settings(),
                                 .hosts = hosts,
                                 .devices = hosts,
                                 .folder = *run.folder,
                                 .link = link,
                                 .consoles = consoles,
                                 .worker = caf::actor_cast<messages::WorkerActor>(self),
                                 .janitor = spawn_janitor(system, run),
                                 .announcer = caf::actor_cast<messages::AnnouncerActor>(self)});
  self->send(watchdog, coordinator);
  self->send(watchdog, messages::Tick{});
  const std::uint16_t port = link.listen("127.0.0.1", 0);
  if (write(pipe, &port, sizeof port) < 0) throw Error("cannot reach the workers");

  // The first save also bears the handshakes, so it counts for memory alone.
  std::vector<double> commit_s;
  std::vector<double> processor_s;
  for (int save = 0; save <= kSaves; ++save) {
    const std::clock_t began = std::clock();
    self->send(coordinator, messages::SaveRequest{save + 1, {.step = save + 1}});
    self->receive([](const messages::Notice& notice) {
      if (!notice.text.starts_with("saved ")) throw Error(notice.text);
    });
    if (save == 0) continue;
    commit_s.push_back(Seconds(Clock::now() - last_receipt.load()).count());
    processor_s.push_back(static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC);
  }
  const double mib = peak_mib() - idle_mib;
  checkpoint::verify_checkpoint(run.fs, checkpoint::checkpoint_folder(scratch / "run", kSaves + 1),
                                2);

  std::ranges::sort(commit_s);
  std::ranges::sort(processor_s);
  const double commit = commit_s[kSaves / 2];
  fmt::print("| {} | {:.2f} ({:.2f} to {:.2f}) | {:.0f} | {:.0f} | {:.0f} | {:.0f} |\n", workers,
             commit, commit_s.front(), commit_s.back(), commit * 1e6 / workers,
             processor_s[kSaves / 2] * 1e6 / workers, mib, mib * 1024 / workers);
  std::fflush(stdout);
  std::_Exit(0);
}

/// Each side is a new process, so that its peak memory is its own.
bool measure(int workers) {
  const Path scratch = std::filesystem::temp_directory_path() / ("troupe-scale-" + unique_suffix());
  make_directories(local_file_system(), scratch);
  const LinkKey key = LinkKey::random();
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return false;
  const pid_t coordinator = fork();
  if (coordinator == 0) coordinate(scratch, workers, key, ends[1]);
  close(ends[1]);
  std::uint16_t port = 0;
  if (read(ends[0], &port, sizeof port) > 0 && fork() == 0) {
    SimulatedWorkers(scratch / "run", workers, key, port).serve();
  }
  close(ends[0]);
  int status = 1;
  waitpid(coordinator, &status, 0);
  wait(nullptr);
  std::filesystem::remove_all(scratch);
  return status == 0;
}

}  // namespace
}  // namespace troupe::actors

int main(int argc, char** argv) {
  std::vector<int> counts = {256, 1024, 4096};
  if (argc > 1) counts.clear();
  for (int index = 1; index < argc; ++index) counts.push_back(std::max(1, std::stoi(argv[index])));
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  std::puts(
      "| Shards | Last receipt to commit, s | That per shard, µs | Processor per shard, µs "
      "| Peak growth, MiB | That per shard, KiB |\n|---|---|---|---|---|---|");
  std::fflush(stdout);
  return std::ranges::all_of(counts, troupe::actors::measure) ? 0 : 1;
}
