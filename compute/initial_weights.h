#pragma once

#include "compute/backend.h"
#include "compute/parameter.h"
#include "core/random.h"

namespace troupe::compute {

/// Writes the starting values of `rows` to device memory. They depend only on the key, the
/// parameter's name and each element's index, and are drawn on the host for every kind of device.
void write_initial_weights(Backend& backend, const ParameterSpec& parameter, Range rows,
                           RandomKey key, float* to);

}  // namespace troupe::compute
