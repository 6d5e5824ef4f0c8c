#pragma once

#include "compute/models/model.h"

namespace troupe::compute {

void register_gpt2(Registry<Architecture>& architectures, Registry<Preset>& presets);

}  // namespace troupe::compute
