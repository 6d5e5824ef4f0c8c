#include "launcher/signals.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "core/exit_code.h"

namespace troupe::launcher {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> deferring = false;
std::atomic<bool> signalled = false;
std::atomic<Clock::time_point> first_interrupt;

/// Tools such as `timeout` send one request twice, to the process and to its group.
bool interrupted_again() {
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  return !first_interrupt.compare_exchange_strong(first, now) &&
         now - first > std::chrono::seconds(1);
}

void on_signal(int number) {
  if (!deferring) std::_Exit(static_cast<int>(ExitCode::kPreempted));
  signalled = true;
  if (number == SIGINT && interrupted_again()) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

void say(std::string_view text) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
}

void on_late_ranks(int /*number*/) {
  say("error: the ranks did not all meet in time; one has stopped or cannot be reached "
      "(parallel.timeout_s)\n");
  std::_Exit(static_cast<int>(ExitCode::kFailure));
}

void on_bus_error(int number) {
  say("error: a data file was cut short or became unreadable while the job was reading it, or "
      "shared memory ran out\n");
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void catch_signals() {
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) std::signal(number, on_signal);
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGBUS, on_bus_error);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

const std::atomic<bool>& defer_signals() {
  deferring = true;
  return signalled;
}

const std::atomic<bool>& asked_to_leave() { return signalled; }

void expect_ranks_within(std::chrono::seconds limit) {
  std::signal(SIGALRM, on_late_ranks);
  alarm(static_cast<unsigned>(limit.count()));
}

void ranks_have_met() { alarm(0); }

}  // namespace troupe::launcher
