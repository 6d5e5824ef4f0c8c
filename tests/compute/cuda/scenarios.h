// Uses of a back end that the GPU's tests run both as they are and with faults planted.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "compute/device_check.h"

namespace troupe::compute::testing {

/// Long enough for cuDNN, and for several tiles of troupe's own attention.
inline constexpr ProbeSizes kCudnnSizes{
    .sequences = 2, .length = 131, .heads = 4, .key_heads = 2, .head_size = 8, .vocab = 301};

::testing::AssertionResult agrees_with_the_cpu(Backend& backend, const ProbeSizes& sizes,
                                               std::string_view probe = {});

}  // namespace troupe::compute::testing
