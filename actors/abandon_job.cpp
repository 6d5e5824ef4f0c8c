#include "actors/abandon_job.h"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "checkpoint/names.h"
#include "checkpoint/retry.h"
#include "diagnostics/log.h"
#include "training/journal.h"

namespace troupe::actors {
namespace {

void say_last_words(const JobEnding& ending, std::chrono::duration<double> delay = {}) {
  // In case the disk is what hangs.
  std::signal(SIGALRM, SIG_DFL);
  alarm(5);
  diagnostics::log().status("");
  diagnostics::log().error(ending.reason);
  std::this_thread::sleep_for(delay);
  tell_supervisor(ending);
}

}  // namespace

void tell_supervisor(const JobEnding& ending) {
  const char* file = std::getenv("TROUPE_ENDING_FILE");
  if (file == nullptr) return;
  FileSystem& fs = local_file_system();
  const Path draft = fmt::format("{}.{}", file, unique_suffix());
  checkpoint::try_to([&] {
    fs.open_to_append(draft)->append(
        fmt::format("{}\n{}\n{}\n", static_cast<int>(ending.code), ending.host, ending.reason));
    fs.link(draft, file);
  });
  checkpoint::try_to([&] { fs.remove(draft); });
}

void abandon_job(const JobEnding& ending) {
  say_last_words(ending);
  std::_Exit(static_cast<int>(ending.code));
}

void Bailout::journal_in(FileSystem& fs, const Path& run, const std::string& job) {
  const std::scoped_lock lock(mutex_);
  fs_ = &fs;
  run_ = run;
  job_ = job;
}

void Bailout::abandon(const JobEnding& ending, std::chrono::duration<double> delay) {
  const std::scoped_lock lock(mutex_);
  say_last_words(ending, delay);
  checkpoint::try_to([&] {
    if (fs_ == nullptr || !exists(*fs_, checkpoint::job_folder(run_, job_))) return;
    training::add_to_journal(
        *fs_, run_,
        {.event = "failed", .text = ending.reason, .exit_code = static_cast<int>(ending.code)});
  });
  std::_Exit(static_cast<int>(ending.code));
}

}  // namespace troupe::actors
