#include "launcher/console_session.h"

#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <utility>

#include "checkpoint/catalog.h"
#include "checkpoint/job_lock.h"
#include "checkpoint/names.h"
#include "core/error.h"
#include "core/exit_code.h"
#include "launcher/cluster/presence.h"
#include "training/milestones.h"

namespace troupe::launcher {
namespace {

using Clock = std::chrono::steady_clock;

FileSystem& disk() { return local_file_system(); }

std::atomic<bool>& interruption() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

}  // namespace

ConsoleSession::ConsoleSession(Path run) : run_(std::move(run)) {
  if (!is_directory(disk(), run_)) {
    throw InputError(fmt::format("there is no run's folder called '{}'", run_.string()));
  }
  if (exists(disk(), run_ / checkpoint::kManifestFile)) {
    throw InputError(run_.string() + " is a checkpoint, and the console takes its run's folder");
  }
}

messages::Status ConsoleSession::status() {
  const Path file = run_ / checkpoint::kConsoleFile;
  std::string problem;
  // A connection that has broken may have been to the job before this one.
  for (int tries = client_ ? 2 : 1; tries > 0; --tries) {
    try {
      if (!client_) {
        const auto address = actors::ConsoleAddress::from_text(read_file(disk(), file));
        if (address.folder != actors::identify_folder(run_)) {
          throw Error(file.string() + " was copied from another run's folder");
        }
        client_ = std::make_unique<actors::ConsoleClient>(address);
      }
      auto status = std::get<messages::Status>(ask(messages::StatusRequest{}, false));
      settings_ = training::from_toml(status.settings, "the job's settings");
      return status;
    } catch (const Error& error) {
      client_.reset();
      problem = error.what();
    }
  }
  return status_from_folder(exists(disk(), file) ? std::optional(problem) : std::nullopt);
}

messages::Status ConsoleSession::status_from_folder(const std::optional<std::string>& unreachable) {
  const Path config = run_ / checkpoint::kSettingsFile;
  training::Settings settings;
  if (exists(disk(), config)) settings = training::from_toml(read_file(disk(), config), config);
  messages::Status status;
  if (const auto steps = checkpoint::list_steps(disk(), run_); !steps.empty()) {
    status.saved_step = status.step = steps.back();
  }
  const training::StandingOrders orders = standing_orders();
  training::assign(settings, orders.values_after(status.step));
  settings_ = settings;

  const auto state = [&](const char* name, const std::string& reason) {
    status.state = name;
    absence_ = fmt::format("{} is {}: {}", run_.string(), name, reason);
    return status;
  };
  // A job takes its forerunner's address away as soon as it has the folder.
  if (!unreachable && status.step < settings.train.steps &&
      checkpoint::has_live_job(disk(), run_)) {
    return state("starting", "a job has taken it and is not training yet");
  }
  const training::JournalEntry ending = orders.ending().value_or(training::JournalEntry{});
  if (ending.event == "failed") {
    if (ending.exit_code == static_cast<int>(ExitCode::kFailure) && is_supervised(disk(), run_)) {
      return state("restarting", "its job failed: " + ending.text.value_or(""));
    }
    return state("failed", fmt::format("its job ended with code {}: {}", ending.exit_code,
                                       ending.text.value_or("")));
  }
  if (unreachable && ending.event != "requeued") {
    return state("unreachable", *unreachable +
                                    "; its job was killed or is held up, or needs "
                                    "run.listen=0.0.0.0 to be reached from another host");
  }
  if (status.step >= settings.train.steps) return state("finished", "its last step is saved");
  if (ending.event == "finished_early") return state("finished", "it ran out of train.patience");
  if (ending.event == "stopped") return state("stopped", "the console stopped it");
  if (status.step >= training::last_step(settings.train)) {
    return state("stopped", "it has reached train.stop_at");
  }
  if (is_supervised(disk(), run_)) return state("starting", "its ranks are being launched");
  if (!exists(disk(), config)) return state("queued", "no job has begun to train in it");
  return state("queued", "it has steps left and no job");
}

messages::Answer ConsoleSession::order(const messages::ConsoleRequest& request) {
  return std::get<messages::Answer>(ask(request, true));
}

messages::ConsoleReply ConsoleSession::ask(const messages::ConsoleRequest& request,
                                           bool is_patient) {
  // Kept only if the reply comes, as a late one would be taken for the next request's.
  std::unique_ptr<actors::ConsoleClient> client = std::move(client_);
  const Clock::time_point deadline = Clock::now() + actors::ConsoleClient::kPatience;
  messages::ConsoleReply reply = client->ask(request, [&] {
    if (is_patient && was_interrupted()) throw Error("gave up waiting; the order still stands");
    if (!is_patient && Clock::now() > deadline) throw Error("no answer in time");
  });
  client_ = std::move(client);
  return reply;
}

training::StandingOrders ConsoleSession::standing_orders() const {
  return training::StandingOrders(training::parse_journal(training::read_journal(disk(), run_)));
}

void ConsoleSession::journal(const training::JournalEntry& entry) const {
  training::add_to_journal(disk(), run_, entry);
}

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interruption() = true; };
  sigaction(SIGINT, &action, nullptr);
}

bool was_interrupted() { return interruption().exchange(false); }

}  // namespace troupe::launcher
