#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::data {

/// The ranks that share a piece of work, and this one's threads. The default is one thread alone.
struct Crew {
  int rank = 0;
  int ranks = 1;
  int threads = 1;
  /// A barrier that returns every rank's bytes, by rank. Only the calling thread uses it, and
  /// only with several ranks.
  std::function<std::vector<std::string>(std::string_view)> all_gather;
  /// Takes a line of progress, on rank 0 only, from one thread at a time. May be empty.
  std::function<void(const std::string&)> log;
};

/// Runs `work` and returns every rank's result. If it throws an Error on any rank, all ranks throw
/// the first such rank's, so that none is left waiting. An InputError stays one.
std::vector<std::string> on_all_ranks(const Crew& crew, const std::function<std::string()>& work);

}  // namespace troupe::data
