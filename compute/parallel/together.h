// Work that may fail on some ranks only, turned into work that fails on all or on none.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "compute/parallel/communicator.h"
#include "core/error.h"
#include "core/exit_code.h"

namespace troupe::compute {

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

/// All ranks call it together. If `work` throws on any, all throw a JobError with the first such
/// rank's message, which names the rank and its host unless every rank failed in the same way.
/// `work` must not fail on one rank while another waits for it in a collective.
void together(Communicator& communicator, const std::function<void()>& work);

/// Like `together`, for work that only rank 0 does. All ranks get its result.
std::string from_first_rank(Communicator& communicator, const std::function<std::string()>& work);

/// Throws a JobError on all ranks unless they give equal `lines`. After `problem`, it names the
/// first rank that differs from rank 0, and its host, with a line of each in which they differ.
void check_ranks_agree(Communicator& communicator, const std::string& problem,
                       const std::string& lines);

/// As in "rank 3 on node17", for this process.
std::string name_of_rank(int rank);

}  // namespace troupe::compute
