#include "actors/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/after.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/send.hpp>

#include "actors/abandon_job.h"
#include "actors/coordinator.h"
#include "actors/dump_collector.h"
#include "actors/helpers.h"
#include "actors/rendezvous.h"
#include "actors/shard_writer.h"
#include "actors/uplink.h"
#include "actors/worker.h"
#include "diagnostics/log.h"
#include "training/together.h"

namespace troupe::actors {
namespace {

/// CAF's default scheduler has idle threads that wake hundreds of times a second, each time taking
/// a core from the step.
struct QuietScheduler : caf::actor_system_config {
  QuietScheduler() {
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", 2);
  }
};

/// On a CPU the copy competes with the model for memory, and a step gives the disk more time.
std::size_t copy_buffer_bytes(const training::Run& run) {
  std::int64_t mebibytes = run.trainer->settings().checkpoint.buffer_mb;
  if (mebibytes == 0) mebibytes = run.backend->info().is_host ? 256 : 4096;
  const std::size_t whole_state =
      run.trainer->model().state_bytes() + checkpoint::CopyBuffer::kChunkBytes;
  return std::min<std::size_t>(mebibytes << 20U, whole_state);
}

/// `actor` need not have been started yet.
template <class Actor>
auto tell_of_closing(const Actor& actor) {
  return [&actor](PeerId peer, const std::string& reason) {
    caf::anon_send(actor, messages::Disconnected{peer, reason});
  };
}

/// One rank's actors and links, from their start to their end.
class Cast {
 public:
  Cast(const training::Run& run, const JobOptions& options)
      : run_(run),
        options_(options),
        settings_(run.trainer->settings()),
        communicator_(run.trainer->model().communicator()),
        rank_(communicator_.place().rank),
        names_(communicator_.all_gather(training::name_of_rank(rank_))),
        devices_(communicator_.all_gather(run.backend->info().description)),
        vitals_(rank_),
        buffer_(copy_buffer_bytes(run)) {
    make_links(agree_on_key(communicator_));
    if (rank_ == 0) start_coordinator();
    uplink_ = spawn_uplink(system_, {.link = *client_,
                                     .vitals = vitals_,
                                     .timeout = timeout(),
                                     .own_name = names_[rank_],
                                     .coordinator_name = names_[0],
                                     .worker = worker()});
    writer_ = spawn_shard_writer(system_, {run.fs, buffer_, vitals_, uplink_});
  }

  ~Cast() {
    // Senders before their receivers, so that all that was sent is dealt with.
    stop(writer_, "writing a shard");
    stop(uplink_, "closing the link");
    stop(coordinator_, "coordinating");
    stop(janitor_, "tidying the run's folder");
    stop(collector_, "writing a dump");
    stop(announcer_, "writing the log");
    // No link may close while a rank still waits for its dismissal.
    communicator_.all_gather({});
  }

  Cast(const Cast&) = delete;
  Cast& operator=(const Cast&) = delete;

  ExitCode perform() {
    const PeerId peer = rendezvous(communicator_, server_.get(), *client_, settings_.run.listen);
    self_->send(uplink_, messages::Connected{peer}, writer_);
    if (rank_ == 0) admit_consoles();
    try {
      code_ = run_worker(self_, {run_, vitals_, options_.asked_to_leave, writer_, coordinator_,
                                 collector_, announcer_});
    } catch (const std::exception& error) {
      abandon_job(names_[rank_] + ": " + error.what(), exit_code_for(error));
    }
    return code_;
  }

 private:
  void make_links(const LinkKey& key) {
    const auto to_uplink = [this](PeerId /*peer*/, const std::string& frame) {
      caf::anon_send(uplink_, messages::decode<messages::ToRank>(frame));
    };
    client_ = std::make_unique<Link>(key, LinkEvents{to_uplink, tell_of_closing(uplink_)});
    if (rank_ != 0) return;
    const auto to_coordinator = [this](PeerId peer, const std::string& frame) {
      caf::anon_send(coordinator_,
                     messages::FromPeer{peer, messages::decode<messages::ToCoordinator>(frame)});
    };
    server_ =
        std::make_unique<Link>(key, LinkEvents{to_coordinator, tell_of_closing(coordinator_)});
    consoles_ =
        std::make_unique<ConsoleServer>([this](PeerId peer, messages::ConsoleRequest asked) {
          caf::anon_send(coordinator_, messages::FromConsole{peer, std::move(asked)});
        });
  }

  /// The Janitor takes the file away again.
  void admit_consoles() {
    try {
      ConsoleAddress address =
          open_to_consoles(*consoles_, settings_.run.listen, communicator_.place());
      address.folder = identify_folder(settings_.run.dir);
      run_.folder->publish(kConsoleFile, address.to_text(), /*owner_only=*/true);
    } catch (const Error& error) {
      diagnostics::log().warning(fmt::format("no console can reach this job: {}", error.what()));
    }
  }

  void start_coordinator() {
    janitor_ = spawn_janitor(system_, run_);
    announcer_ = spawn_announcer(system_, settings_.train);
    collector_ = spawn_dump_collector(system_, run_, announcer_);
    coordinator_ =
        spawn_coordinator(system_, {.settings = settings_,
                                    .rank_names = names_,
                                    .devices = devices_,
                                    .first_step = run_.trainer->step(),
                                    .orders = run_.orders,
                                    .saved_step = run_.saved_step,
                                    .state_bytes_per_rank = run_.trainer->model().state_bytes(),
                                    .launch_time = options_.launch_time,
                                    .folder = *run_.folder,
                                    .link = *server_,
                                    .consoles = *consoles_,
                                    .worker = worker(),
                                    .janitor = janitor_,
                                    .announcer = announcer_});
  }

  /// An actor that the disk never lets go would keep the process from ending.
  template <class Actor>
  void stop(const Actor& actor, std::string_view task) {
    if (!actor) return;
    const caf::scoped_actor watcher(system_);
    watcher->monitor(actor);
    watcher->send(actor, messages::Stop{});
    watcher->receive([](const caf::down_msg& /*down*/) {},
                     caf::after(std::chrono::round<std::chrono::microseconds>(timeout())) >>
                         [&] {
                           abandon_job(
                               fmt::format("{} is still {}, and leaves without waiting any longer",
                                           names_[rank_], task),
                               code_);
                         });
  }

  [[nodiscard]] messages::WorkerActor worker() const {
    return caf::actor_cast<messages::WorkerActor>(self_);
  }

  [[nodiscard]] Seconds timeout() const { return Seconds(settings_.parallel.timeout_s); }

  const training::Run& run_;
  const JobOptions& options_;
  const training::Settings& settings_;
  compute::Communicator& communicator_;
  int rank_;
  std::vector<std::string> names_;
  std::vector<std::string> devices_;
  Vitals vitals_;
  checkpoint::CopyBuffer buffer_;
  ExitCode code_ = ExitCode::kFailure;

  QuietScheduler config_;
  caf::actor_system system_{config_};
  /// The Worker.
  caf::scoped_actor self_{system_};
  messages::ShardWriterActor writer_;
  messages::UplinkActor uplink_;
  // On rank 0 only.
  messages::CoordinatorActor coordinator_;
  messages::JanitorActor janitor_;
  messages::DumpCollectorActor collector_;
  messages::AnnouncerActor announcer_;

  // Last, as their threads use the handles above.
  std::unique_ptr<ConsoleServer> consoles_;
  std::unique_ptr<Link> server_;
  std::unique_ptr<Link> client_;
};

}  // namespace

ExitCode run_job(const training::Run& run, const JobOptions& options) {
  return Cast(run, options).perform();
}

}  // namespace troupe::actors
