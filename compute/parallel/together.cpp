#include "compute/parallel/together.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>
#include <set>
#include <sstream>
#include <vector>

#include "core/host_name.h"

namespace troupe::compute {
namespace {

using Cause = JobError::Cause;

/// A failure as bytes: its cause, then its message.
std::string encode(Cause cause, const char* message) {
  return static_cast<char>(cause) + std::string(message);
}

Cause cause_of(const std::string& failure) { return static_cast<Cause>(failure.front()); }

/// Empty on success.
std::string attempt(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const JobError& error) {
    return encode(error.cause(), error.what());
  } catch (const InputError& error) {
    return encode(Cause::kInput, error.what());
  } catch (const DamageError& error) {
    return encode(Cause::kDamage, error.what());
  } catch (const std::bad_alloc&) {
    return encode(Cause::kOther, "out of memory");
  } catch (const std::exception& error) {
    return encode(Cause::kOther, error.what());
  }
}

/// The first of `lines` that is not among `others`.
std::string first_not_in(const std::string& lines, const std::string& others) {
  std::set<std::string> known;
  std::string line;
  for (std::istringstream stream(others); std::getline(stream, line);) known.insert(line);
  for (std::istringstream stream(lines); std::getline(stream, line);) {
    if (!known.contains(line)) return line;
  }
  return "nothing in its place";
}

}  // namespace

void together(Communicator& communicator, const std::function<void()>& work) {
  const std::vector<std::string> failures = communicator.all_gather(attempt(work));
  const auto first = std::ranges::find_if_not(failures, &std::string::empty);
  if (first == failures.end()) return;

  std::string message = first->substr(1);
  if (std::ranges::count(failures, *first) < std::ssize(failures)) {
    const auto names = communicator.all_gather(name_of_rank(communicator.place().rank));
    message = names[first - failures.begin()] + ": " + message;
  }
  throw JobError(cause_of(*first), message);
}

std::string from_first_rank(Communicator& communicator, const std::function<std::string()>& work) {
  std::string result;
  std::string failure;
  if (communicator.place().rank == 0) failure = attempt([&] { result = work(); });
  failure = communicator.broadcast(failure);
  if (!failure.empty()) throw JobError(cause_of(failure), failure.substr(1));
  return communicator.broadcast(result);
}

void check_ranks_agree(Communicator& communicator, const std::string& problem,
                       const std::string& lines) {
  const std::string first = communicator.broadcast(lines);
  const std::string first_name = communicator.broadcast(name_of_rank(0));
  together(communicator, [&] {
    if (lines == first) return;
    throw InputError(fmt::format("{}: it has {}, but {} has {}", problem,
                                 first_not_in(lines, first), first_name,
                                 first_not_in(first, lines)));
  });
}

std::string name_of_rank(int rank) { return fmt::format("rank {} on {}", rank, host_name()); }

}  // namespace troupe::compute
