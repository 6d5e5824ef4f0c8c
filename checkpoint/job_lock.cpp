#include "checkpoint/job_lock.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <utility>

#include "checkpoint/names.h"
#include "checkpoint/retry.h"
#include "core/checksum.h"
#include "core/error.h"
#include "core/host_name.h"

namespace troupe::checkpoint {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

constexpr std::string_view kBeatPrefix = "beat-";
constexpr Milliseconds kBeatPeriod(500);

/// Who a job is. Its folder's name holds all of this, so no kill leaves a folder of unknown owner.
struct Owner {
  pid_t pid = 0;
  std::uint64_t start_time = 0;
  /// Equal for processes that can see each other's ids.
  std::uint32_t machine = 0;
  std::string host;
  /// Random, or under a supervisor one more with each try.
  std::uint32_t salt = 0;
  /// Known only of this process.
  std::uint32_t earlier_tries = 0;
};

std::optional<std::uint32_t> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::uint32_t number = 0;
  if (value == nullptr || !(std::istringstream(value) >> number)) return std::nullopt;
  return number;
}

struct ProcessState {
  bool has_exited = false;
  std::uint64_t start_time = 0;
};

std::optional<ProcessState> state_of_process(pid_t pid) {
  std::string line;
  if (!try_to([&] { line = read_file(local_file_system(), fmt::format("/proc/{}/stat", pid)); })) {
    return std::nullopt;
  }
  // The fields after the command's name, which may itself hold spaces. See proc(5).
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  constexpr std::size_t kStartTime = 19;
  if (fields.size() <= kStartTime) return std::nullopt;
  return ProcessState{fields.front() == "Z", std::stoull(fields[kStartTime])};
}

Owner this_process() {
  std::error_code unknown;
  std::string machine = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  if (!try_to(
          [&] { machine += read_file(local_file_system(), "/proc/sys/kernel/random/boot_id"); })) {
    machine = unique_suffix();
  }
  Owner owner{::getpid(), state_of_process(::getpid()).value_or(ProcessState{}).start_time,
              crc32c(machine), host_name()};
  std::ranges::replace(owner.host, '/', '_');
  const std::optional<std::uint32_t> launch = number_in("TROUPE_LAUNCH");
  if (launch) owner.earlier_tries = number_in("TROUPE_TRY").value_or(0);
  owner.salt = launch ? *launch + owner.earlier_tries : std::random_device()();
  return owner;
}

std::string new_id(const Owner& owner) {
  return fmt::format("{}-{}-{}-{}-{}", owner.pid, owner.start_time, owner.machine, owner.salt,
                     owner.host);
}

/// Nothing for a name that no job made.
std::optional<Owner> owner_of(const std::string& name) {
  if (!name.starts_with(kJobPrefix)) return std::nullopt;
  std::istringstream id(name.substr(kJobPrefix.size()));
  Owner owner;
  std::string dashes(4, ' ');
  id >> owner.pid >> dashes[0] >> owner.start_time >> dashes[1] >> owner.machine >> dashes[2] >>
      owner.salt >> dashes[3];
  if (!id || dashes != "----" || owner.pid <= 0) return std::nullopt;
  std::getline(id, owner.host);
  return owner;
}

bool shares_machine(const Owner& owner, const Owner& self) {
  return owner.machine == self.machine && owner.host == self.host;
}

bool is_proven_dead(const Owner& owner, const Owner& self) {
  if (owner.salt - (self.salt - self.earlier_tries) < self.earlier_tries) return true;
  if (!shares_machine(owner, self)) return false;
  if (::kill(owner.pid, 0) != 0 && errno == ESRCH) return true;
  const auto state = state_of_process(owner.pid);
  return state && (state->has_exited || state->start_time != owner.start_time);
}

std::vector<std::string> list_jobs(FileSystem& fs, const Path& run) {
  std::vector<std::string> names = fs.list(run);
  std::erase_if(names, [](const std::string& name) { return !owner_of(name); });
  return names;
}

/// The name of a job's heartbeat file, or an empty one.
std::string heartbeat_of(FileSystem& fs, const Path& job) {
  try {
    for (const std::string& name : fs.list(job)) {
      if (name.starts_with(kBeatPrefix)) return name;
    }
  } catch (const IoError&) {
    if (exists(fs, job)) throw;
  }
  return {};
}

/// Returns the jobs in `run` once each of them is dead or silent.
std::vector<std::string> await_silence(FileSystem& fs, const Path& run, Milliseconds lease,
                                       const std::function<void(const std::string&)>& notify) {
  struct Watch {
    std::string heartbeat;
    Clock::time_point since = Clock::now();
    bool announced = false;
  };
  const Owner self = this_process();
  std::map<std::string, Watch> watches;
  while (true) {
    const std::vector<std::string> jobs = list_jobs(fs, run);
    bool all_silent = true;
    for (const std::string& job : jobs) {
      const Owner owner = *owner_of(job);
      if (is_proven_dead(owner, self)) continue;
      Watch& watch = watches[job];
      const std::string heartbeat = heartbeat_of(fs, run / job);
      if (watch.heartbeat.empty()) watch.heartbeat = heartbeat;
      if (!heartbeat.empty() && heartbeat != watch.heartbeat) {
        throw InputError(fmt::format("{} is in use by a running job (process {} on {})",
                                     run.string(), owner.pid, owner.host));
      }
      const auto silence = Clock::now() - watch.since;
      all_silent = all_silent && silence >= lease;
      if (silence > 3 * kBeatPeriod && !std::exchange(watch.announced, true)) {
        notify(fmt::format(
            "process {} on {} has not given up {}; it will be replaced after {:g} s "
            "of silence",
            owner.pid, owner.host, run.string(), std::chrono::duration<double>(lease).count()));
      }
    }
    if (all_silent) return jobs;
    std::this_thread::sleep_for(std::min(lease, kBeatPeriod) / 5);
  }
}

}  // namespace

std::string heartbeats_in(FileSystem& fs, const Path& run) {
  std::string heartbeats;
  for (const std::string& job : list_jobs(fs, run)) {
    heartbeats += fmt::format("{}/{}\n", job, heartbeat_of(fs, run / job));
  }
  return heartbeats;
}

bool has_live_job(FileSystem& fs, const Path& run) {
  const Owner self = this_process();
  bool is_in_doubt = false;
  for (const std::string& job : list_jobs(fs, run)) {
    const Owner owner = *owner_of(job);
    if (is_proven_dead(owner, self) || heartbeat_of(fs, run / job).empty()) continue;
    if (shares_machine(owner, self)) return true;
    is_in_doubt = true;
  }
  if (!is_in_doubt) return false;
  const std::string first = heartbeats_in(fs, run);
  for (const auto end = Clock::now() + 3 * kBeatPeriod; Clock::now() < end;) {
    std::this_thread::sleep_for(kBeatPeriod / 20);
    if (const std::string now = heartbeats_in(fs, run); now != first) return !now.empty();
  }
  return false;
}

JobLock::JobLock(FileSystem& fs, const Path& run, Milliseconds lease,
                 const std::function<void(const std::string&)>& notify)
    : fs_(fs), id_(new_id(this_process())), folder_(job_folder(run, id_)) {
  // Announce first and look second: of two that start together, one at least sees the other.
  std::vector<std::string> silent;
  while (true) {
    silent = await_silence(fs, run, lease, notify);
    fs.make_directory(folder_);
    std::vector<std::string> newcomers;
    std::ranges::set_difference(list_jobs(fs, run), silent, std::back_inserter(newcomers));
    if (newcomers == std::vector{folder_.filename().string()}) break;
    fs.remove(folder_);
    std::this_thread::sleep_for(Milliseconds(std::random_device()() % 100));
  }

  try {
    fs.sync_directory(run);
    fs.create(folder_ / fmt::format("{}0", kBeatPrefix), {});
    for (const std::string& job : silent) {
      try {
        fs.rename(run / job, folder_ / job);
      } catch (const IoError&) {
        if (exists(fs, run / job)) throw;  // Otherwise it has just left by itself.
      }
    }
  } catch (const IoError&) {
    give_up();
    throw;
  }

  heart_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, kBeatPeriod, [&] { return stop.stop_requested(); })) {
      try_to([&] { beat(); });
      if (replaced_) return;
    }
  });
}

JobLock::~JobLock() {
  heart_ = {};
  give_up();
}

// A beat renames an empty file, which other hosts see at once and which works on a full disk.
void JobLock::beat() {
  const std::string current = heartbeat_of(fs_, folder_);
  const Path next = folder_ / fmt::format("{}{}", kBeatPrefix, ++beats_);
  if (!current.empty()) {
    fs_.rename(folder_ / current, next);
  } else if (exists(fs_, folder_)) {
    fs_.create(next, {});
  } else {
    replaced_ = true;
  }
}

void JobLock::give_up() {
  try_to([&] {
    const std::string heartbeat = heartbeat_of(fs_, folder_);
    if (!heartbeat.empty()) fs_.remove(folder_ / heartbeat);
    fs_.remove(folder_);
  });
}

}  // namespace troupe::checkpoint
