#include "compute/parallel/together.h"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "core/host_name.h"

namespace troupe::compute {
namespace {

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
  gather_results(std::bind_front(&Communicator::all_gather, &communicator), [&] {
    work();
    return std::string();
  });
}

std::string from_first_rank(Communicator& communicator, const std::function<std::string()>& work) {
  return result_in(communicator.broadcast(communicator.place().rank == 0 ? outcome_of(work) : ""));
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
