#pragma once

#include "compute/cpu/team.h"

namespace troupe::compute {
struct AdafactorArgs;
}

namespace troupe::compute::cpu {

/// Backend::adafactor. Uses the team's scratch memory.
void adafactor(Team& team, const AdafactorArgs& args);

}  // namespace troupe::compute::cpu
