#include "checkpoint/retry.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "core/error.h"

namespace troupe::checkpoint {
namespace {

bool may_pass(const IoError& error) {
  constexpr std::array kPassing{EIO, ESTALE, EBUSY, EAGAIN, EINTR, ETIMEDOUT};
  return std::ranges::count(kPassing, error.code().value()) != 0;
}

}  // namespace

void retry(Patience patience, const std::function<void()>& action) {
  constexpr Patience kLongestPause = std::chrono::seconds(1);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Patience pause(2);; pause = std::min(pause * 2, kLongestPause)) {
    try {
      action();
      return;
    } catch (const IoError& error) {
      if (!may_pass(error) || std::chrono::steady_clock::now() >= deadline) throw;
    }
    std::this_thread::sleep_for(pause);
  }
}

bool try_to(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const IoError&) {
    return false;
  }
}

void await_arrival(Patience patience, const Path& path, const std::function<bool()>& has_arrived) {
  retry(patience, [&] {
    if (has_arrived()) return;
    throw IoError(path.string() + " did not show up (all ranks must share the run's folder)",
                  std::make_error_code(std::errc::timed_out));
  });
}

void rename_patiently(FileSystem& fs, const Path& from, const Path& to, Patience patience) {
  retry(patience, [&] {
    try {
      fs.rename(from, to);
    } catch (const IoError&) {
      // Without its directory, `from` has not moved but was taken away by a later job.
      if (exists(fs, from) || !exists(fs, to) || !exists(fs, parent_of(from))) throw;
    }
  });
}

}  // namespace troupe::checkpoint
