// The forms of core/together.h for the ranks of a Communicator.
#pragma once

#include <functional>
#include <string>

#include "compute/parallel/communicator.h"
#include "core/together.h"

namespace troupe::compute {

using troupe::JobError;

/// `gather_results`, for work that has no result.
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
