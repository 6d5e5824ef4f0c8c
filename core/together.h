// Work that may fail on some ranks only, turned into work that fails on all or on none.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/exit_code.h"

namespace troupe {

/// A failure that every rank of the job knows of, with the same text. One of them should print it.
class JobError : public Error {
 public:
  /// Whether the error behind it was an InputError, a DamageError or any other.
  enum class Cause : std::uint8_t { kInput, kDamage, kOther };

  JobError(Cause cause, const std::string& message) : Error(message), cause_(cause) {}

  [[nodiscard]] Cause cause() const { return cause_; }
  [[nodiscard]] ExitCode code() const {
    return cause_ == Cause::kInput ? ExitCode::kBadInput : ExitCode::kFailure;
  }

 private:
  Cause cause_;
};

/// What `work` returns or throws, as bytes for another rank.
std::string outcome_of(const std::function<std::string()>& work);
/// The result in such bytes. Throws JobError if they hold a failure.
std::string result_in(const std::string& outcome);

/// A barrier that returns every rank's bytes, by rank.
using AllGather = std::function<std::vector<std::string>(std::string_view)>;

/// All ranks call it together, and get every rank's result. If `work` throws on any, all throw a
/// JobError with the first such rank's message, which names the rank and its host unless every rank
/// failed in the same way. `work` must not fail on one rank while another waits for it.
std::vector<std::string> gather_results(const AllGather& all_gather,
                                        const std::function<std::string()>& work);

}  // namespace troupe
