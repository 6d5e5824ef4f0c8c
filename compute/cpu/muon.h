#pragma once

#include "compute/backend.h"
#include "compute/cpu/team.h"

namespace troupe::compute::cpu {

void muon(const Team& team, const MuonArgs& args);

}  // namespace troupe::compute::cpu
