#include "data/text/crew.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/host_name.h"

namespace troupe::data {

std::vector<std::string> on_all_ranks(const Crew& crew, const std::function<std::string()>& work) {
  if (crew.ranks == 1) return {work()};
  // An outcome's first character says what the rest is.
  constexpr char kResult = 'R';
  constexpr char kInputError = 'I';
  constexpr char kOtherError = 'E';
  std::string outcome;
  try {
    outcome = kResult + work();
  } catch (const InputError& error) {
    outcome = kInputError + std::string(error.what());
  } catch (const Error& error) {
    outcome = kOtherError + std::string(error.what());
  }
  std::vector<std::string> results = crew.all_gather(outcome);
  const auto failed =
      std::ranges::find_if(results, [](const std::string& one) { return one.front() != kResult; });
  if (failed != results.end()) {
    std::string message = failed->substr(1);
    if (std::ranges::count(results, *failed) < crew.ranks) {
      const auto rank = failed - results.begin();
      message = fmt::format("rank {} on {}: {}", rank, crew.all_gather(host_name())[rank], message);
    }
    if (failed->front() == kInputError) throw InputError(message);
    throw Error(message);
  }
  for (std::string& result : results) result.erase(0, 1);
  return results;
}

}  // namespace troupe::data
