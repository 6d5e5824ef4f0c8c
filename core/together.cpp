#include "core/together.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>

#include "core/host_name.h"

namespace troupe {
namespace {

using Cause = JobError::Cause;

// An outcome's first byte is this or a Cause. The result or the message follows.
constexpr char kResult = 'R';

std::string failure(Cause cause, const char* message) {
  return static_cast<char>(cause) + std::string(message);
}

bool is_failure(const std::string& outcome) { return outcome.front() != kResult; }

}  // namespace

std::string outcome_of(const std::function<std::string()>& work) {
  try {
    return kResult + work();
  } catch (const JobError& error) {
    return failure(error.cause(), error.what());
  } catch (const InputError& error) {
    return failure(Cause::kInput, error.what());
  } catch (const DamageError& error) {
    return failure(Cause::kDamage, error.what());
  } catch (const std::bad_alloc&) {
    return failure(Cause::kOther, "out of memory");
  } catch (const std::exception& error) {
    return failure(Cause::kOther, error.what());
  }
}

std::string result_in(const std::string& outcome) {
  if (is_failure(outcome)) throw JobError(static_cast<Cause>(outcome.front()), outcome.substr(1));
  return outcome.substr(1);
}

std::vector<std::string> gather_results(const AllGather& all_gather,
                                        const std::function<std::string()>& work) {
  std::vector<std::string> outcomes = all_gather(outcome_of(work));
  const auto first = std::ranges::find_if(outcomes, is_failure);
  if (first != outcomes.end() && std::ranges::count(outcomes, *first) < std::ssize(outcomes)) {
    const auto rank = first - outcomes.begin();
    first->insert(1, fmt::format("rank {} on {}: ", rank, all_gather(host_name())[rank]));
  }
  std::ranges::transform(outcomes, outcomes.begin(), result_in);
  return outcomes;
}

}  // namespace troupe
