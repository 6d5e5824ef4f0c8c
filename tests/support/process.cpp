#include "tests/support/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/error.h"

namespace troupe {
namespace {

/// Empty if the file is missing. Files under /proc have no size to go by.
std::string contents_of(const Path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code gone;
  for (const auto& task :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/task", parent), gone)) {
    std::istringstream listed(contents_of(task.path() / "children"));
    for (pid_t child = 0; listed >> child;) children.push_back(child);
  }
  return children;
}

bool is_dead(pid_t process) {
  const std::string status = contents_of(fmt::format("/proc/{}/status", process));
  return status.empty() ||
         (count_of(status, "(zombie)") > 0 && count_of(status, "Threads:\t1\n") > 0);
}

/// The environment's choice comes first, so that the tests can run on another host.
std::string program_path(const char* variable, const char* as_built) {
  const char* named = std::getenv(variable);
  return named != nullptr ? named : as_built;
}

}  // namespace

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Arguments troupe_command(const Arguments& arguments, int ranks) {
  Arguments program = Arguments{program_path("TROUPE_PROGRAM", TROUPE_PROGRAM)} + arguments;
  if (ranks == kAlone) return program;
  return Arguments{program_path("TROUPE_MPIRUN", TROUPE_MPIRUN),
                   "--oversubscribe",
                   "--bind-to",
                   "none",
                   "-np",
                   std::to_string(ranks)} +
         program;
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "exit code " << outcome.code << "\n" << outcome.out << outcome.err;
}

void wait_until(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw Error("gave up waiting for " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Process::Process(const Arguments& command, const Arguments& environment) {
  const std::string own_files = scratch_.path().string();
  // Open MPI stays on loopback, keeps its files where they are cleaned up, and does not linger.
  Arguments line = Arguments{"env",
                             "--default-signal",
                             "OMPI_ALLOW_RUN_AS_ROOT=1",
                             "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                             "OMPI_MCA_oob_tcp_if_include=lo",
                             "OMPI_MCA_mpi_yield_when_idle=1",
                             "OMPI_MCA_odls_base_sigkill_timeout=0",
                             "OMPI_MCA_orte_tmpdir_base=" + own_files,
                             "OMPI_MCA_btl_vader_backing_directory=" + own_files} +
                   environment + command;
  std::vector<char*> words;
  for (std::string& word : line) words.push_back(word.data());
  words.push_back(nullptr);

  const std::string out = scratch_ / "out";
  const std::string err = scratch_ / "err";
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT, 0600);
  const int error = posix_spawnp(&pid_, words[0], &streams, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) throw IoError("cannot start " + command[0], {error, std::generic_category()});
}

Process::~Process() {
  try {
    kill_all();
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
}

pid_t Process::pid_of_rank(int rank) const {
  const std::string mark = fmt::format("OMPI_COMM_WORLD_RANK={}{}", rank, '\0');
  pid_t found = 0;
  wait_until("a rank to start", [&] {
    for (const pid_t child : children_of(pid_)) {
      if (count_of(contents_of(fmt::format("/proc/{}/environ", child)), mark) > 0) found = child;
    }
    return found != 0;
  });
  return found;
}

std::string Process::out() const { return contents_of(scratch_ / "out"); }
std::string Process::err() const { return contents_of(scratch_ / "err"); }

bool Process::running() {
  int status = 0;
  if (!code_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !code_;
}

void Process::await(const std::string& what, const std::function<bool()>& condition) {
  try {
    wait_until(what, [&] {
      const bool was_running = running();
      const bool holds = condition();
      if (!holds && !was_running) throw Error("the process ended before " + what);
      return holds;
    });
  } catch (const Error& error) {
    throw Error(fmt::format("{}:\n{}{}", error.what(), out(), err()));
  }
}

void Process::await_text(const std::string& text) {
  await("'" + text + "'", [&] { return count_of(out() + err(), text) > 0; });
}

Outcome Process::wait() {
  await("the end of the process", [this] { return !running(); });
  return {*code_, out(), err()};
}

void Process::kill_all() {
  if (!running()) return;
  kill(pid_, SIGSTOP);  // So that it starts no rank after they have been listed.
  std::vector<pid_t> victims = children_of(pid_);
  victims.push_back(pid_);
  for (const pid_t victim : victims) kill(victim, SIGKILL);
  for (const pid_t victim : victims) wait_until("a kill", [=] { return is_dead(victim); });
  wait();
}

Outcome run_troupe(const Arguments& arguments, int ranks) {
  return Process(troupe_command(arguments, ranks)).wait();
}

int count_of(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace troupe
