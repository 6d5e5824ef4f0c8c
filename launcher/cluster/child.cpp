#include "launcher/cluster/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "checkpoint/catalog.h"
#include "core/error.h"
#include "core/file_system.h"

namespace troupe::launcher {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

std::FILE* file_for(Child::Output output) {
  if (output == Child::Output::kShown) return nullptr;
  std::FILE* file = fdopen(memfd_create("output", MFD_CLOEXEC), "r");
  if (file == nullptr) throw IoError("cannot keep a command's output", last_error());
  return file;
}

std::string contents_of(std::FILE* file) {
  std::string text = read_file(local_file_system(), fmt::format("/proc/self/fd/{}", fileno(file)));
  return text.erase(text.find_last_not_of(" \r\n") + 1);
}

bool has_lost_its_reader(int descriptor) {
  pollfd state{.fd = descriptor};
  return poll(&state, 1, 0) > 0;
}

/// In the new process. Returns only if it fails.
void become(Invocation invocation, std::FILE* out, std::FILE* err) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  dup2(nothing, STDIN_FILENO);
  // mpirun ends its job after a few writes to a closed pipe, and would do so at every restart.
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    if (has_lost_its_reader(output)) dup2(nothing, output);
  }
  if (out != nullptr) dup2(fileno(out), STDOUT_FILENO);
  if (err != nullptr) dup2(fileno(err), STDERR_FILENO);
  for (const auto& [name, value] : invocation.environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words;
  for (std::string& word : invocation.words) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
}

/// mpirun gives each rank and each ssh a process group of its own, so a group is not enough.
void kill_session(pid_t leader) {
  kill(leader, SIGKILL);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process = checkpoint::number_after("", entry.path().filename().string());
    if (process && getsid(*process) == leader) kill(*process, SIGKILL);
  }
}

}  // namespace

Child::Child(const Invocation& invocation, Output output)
    : out_(file_for(output), std::fclose), err_(file_for(output), std::fclose) {
  // Inherited as ignored, it would make exit codes vanish.
  std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> report{};
  if (pipe2(report.data(), O_CLOEXEC) != 0) throw IoError("cannot make a pipe", last_error());
  pid_ = fork();
  int problem = errno;
  if (pid_ == 0) {
    become(invocation, out_.get(), err_.get());
    problem = errno;
    [[maybe_unused]] const auto written = write(report[1], &problem, sizeof problem);
    std::_Exit(EXIT_FAILURE);
  }
  close(report[1]);
  const bool failed = pid_ < 0 || read(report[0], &problem, sizeof problem) > 0;
  close(report[0]);
  if (!failed) return;
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  throw InputError(fmt::format("cannot start {}: {}", invocation.words.front(),
                               std::generic_category().message(problem)));
}

Child::~Child() {
  kill_session(pid_);
  waitpid(pid_, nullptr, 0);
}

std::optional<int> Child::wait(Seconds patience) const {
  const auto began = std::chrono::steady_clock::now();
  while (true) {
    // It stays uncollected, so that no other process or session can get its number.
    siginfo_t end{};
    waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_pid != 0) return end.si_status + (end.si_code == CLD_EXITED ? 0 : 128);
    const Seconds left = patience - (std::chrono::steady_clock::now() - began);
    if (left <= Seconds(0)) return std::nullopt;
    std::this_thread::sleep_for(std::min(left, Seconds(0.025)));
  }
}

void Child::signal(int number) const { kill(pid_, number); }

std::string Child::out() const { return contents_of(out_.get()); }
std::string Child::err() const { return contents_of(err_.get()); }

}  // namespace troupe::launcher
