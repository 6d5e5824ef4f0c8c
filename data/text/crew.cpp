#include "data/text/crew.h"

#include "core/together.h"

namespace troupe::data {

std::vector<std::string> on_all_ranks(const Crew& crew, const std::function<std::string()>& work) {
  if (crew.ranks == 1) return {work()};
  try {
    return gather_results(crew.all_gather, work);
  } catch (const JobError& error) {
    // Callers add to the message, and handle it as they do on a single rank.
    if (error.cause() == JobError::Cause::kInput) throw InputError(error.what());
    throw Error(error.what());
  }
}

}  // namespace troupe::data
