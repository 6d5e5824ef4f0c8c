#include "actors/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <caf/send.hpp>

#include "actors/coordinator.h"
#include "actors/dump_collector.h"
#include "actors/helpers.h"
#include "actors/lifeline.h"
#include "actors/rendezvous.h"
#include "actors/shard_writer.h"
#include "actors/worker.h"
#include "checkpoint/names.h"
#include "core/host_name.h"
#include "diagnostics/log.h"
#include "training/together.h"

namespace troupe::actors {
namespace {

[[noreturn]] void fail_alone(Lifeline& line, const std::exception& error) {
  line.bailout.abandon(
      {training::name_of_rank(line.rank) + ": " + error.what(), exit_code_for(error), host_name()});
}

/// The actors that work on an open run, from their start to their end.
class Cast {
 public:
  Cast(Lifeline& line, const training::Run& run)
      : line_(line),
        run_(run),
        settings_(run.trainer->settings()),
        buffer_(run.trainer->model().memory_plan().copy_buffer),
        writer_(spawn_shard_writer(line.system, {run.fs, buffer_, line.vitals, line.uplink})) {
    line_.bailout.journal_in(run.fs, settings_.run.dir, run.job);
    line_.self->send(line_.uplink, writer_);
    std::vector<std::string> devices =
        line_.communicator.all_gather(run.backend->info().description);
    if (line_.rank != 0) return;
    start_coordinator(std::move(devices));
    admit_consoles();
  }

  ~Cast() {
    // Senders before their receivers, so that all that was sent is dealt with.
    line_.stop(writer_, "writing a shard", code_);
    line_.stop(coordinator_, "coordinating", code_);
    line_.stop(janitor_, "tidying the run's folder", code_);
    line_.stop(collector_, "writing a dump", code_);
    line_.stop(announcer_, "writing the log", code_);
  }

  Cast(const Cast&) = delete;
  Cast& operator=(const Cast&) = delete;

  ExitCode perform(const std::atomic<bool>& asked_to_leave) {
    try {
      code_ = run_worker(line_.self, {run_, line_.vitals, asked_to_leave, writer_, coordinator_,
                                      collector_, announcer_});
    } catch (const std::exception& error) {
      fail_alone(line_, error);
    }
    return code_;
  }

 private:
  void start_coordinator(std::vector<std::string> devices) {
    consoles_ =
        std::make_unique<ConsoleServer>([this](PeerId peer, messages::ConsoleRequest asked) {
          caf::anon_send(coordinator_, messages::FromConsole{peer, std::move(asked)});
        });
    janitor_ = spawn_janitor(line_.system, run_);
    announcer_ = spawn_announcer(line_.system, settings_.train);
    collector_ = spawn_dump_collector(line_.system, run_, announcer_);
    coordinator_ = spawn_coordinator(line_.system,
                                     {.settings = settings_,
                                      .hosts = line_.hosts,
                                      .devices = std::move(devices),
                                      .first_step = run_.trainer->step(),
                                      .orders = run_.orders,
                                      .saved_step = run_.saved_step,
                                      .state_bytes_per_rank = run_.trainer->model().state_bytes(),
                                      .deadline = run_.deadline,
                                      .folder = *run_.folder,
                                      .link = *line_.server,
                                      .consoles = *consoles_,
                                      .worker = line_.worker(),
                                      .janitor = janitor_,
                                      .announcer = announcer_});
    line_.self->send(line_.watchdog, coordinator_);
  }

  /// The Janitor takes the file away again.
  void admit_consoles() {
    try {
      ConsoleAddress address =
          open_to_consoles(*consoles_, settings_.run.listen, line_.communicator.place());
      address.folder = identify_folder(settings_.run.dir);
      run_.folder->publish(checkpoint::kConsoleFile, address.to_text(), /*owner_only=*/true);
    } catch (const Error& error) {
      diagnostics::log().warning(fmt::format("no console can reach this job: {}", error.what()));
    }
  }

  Lifeline& line_;
  const training::Run& run_;
  const training::Settings& settings_;
  checkpoint::CopyBuffer buffer_;
  ExitCode code_ = ExitCode::kFailure;

  messages::ShardWriterActor writer_;
  // On rank 0 only.
  messages::CoordinatorActor coordinator_;
  messages::JanitorActor janitor_;
  messages::DumpCollectorActor collector_;
  messages::AnnouncerActor announcer_;
  /// Last, as its thread uses the handles above.
  std::unique_ptr<ConsoleServer> consoles_;
};

}  // namespace

ExitCode run_job(compute::Communicator& communicator, const training::Settings& given,
                 const std::atomic<bool>& asked_to_leave, const OpenRun& open) {
  Lifeline line(communicator, given);
  try {
    const training::Run run = open(line.communicator);
    return Cast(line, run).perform(asked_to_leave);
  } catch (const training::JobError&) {
    throw;
  } catch (const std::exception& error) {
    if (line.hosts.size() == 1) throw;
    fail_alone(line, error);
  }
}

}  // namespace troupe::actors
