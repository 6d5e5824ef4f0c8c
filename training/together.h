// Nearly every file of this folder runs work on all ranks together.
#pragma once

#include "compute/parallel/together.h"

namespace troupe::training {

using compute::check_ranks_agree;
using compute::from_first_rank;
using compute::JobError;
using compute::name_of_rank;
using compute::together;

}  // namespace troupe::training
