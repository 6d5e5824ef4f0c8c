#include "data/text/crew.h"

#include <fmt/format.h>

#include "core/error.h"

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
    outcome = fmt::format("{}rank {}: {}", kOtherError, crew.rank, error.what());
  }
  std::vector<std::string> results = crew.all_gather(outcome);
  for (std::string& result : results) {
    const char kind = result.front();
    result.erase(0, 1);
    if (kind == kInputError) throw InputError(result);
    if (kind == kOtherError) throw Error(result);
  }
  return results;
}

}  // namespace troupe::data
