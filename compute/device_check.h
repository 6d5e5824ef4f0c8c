// Checking a device by running every kernel on it and on the CPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compute/backend.h"

namespace troupe::compute {

/// The model that the probes' operands could belong to.
struct ProbeSizes {
  std::int64_t sequences = 0;
  std::int64_t length = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t vocab = 0;

  [[nodiscard]] std::int64_t tokens() const { return sequences * length; }
  [[nodiscard]] std::int64_t width() const { return heads * head_size; }
};

/// Small enough for every start.
inline constexpr ProbeSizes kQuickCheck{
    .sequences = 2, .length = 20, .heads = 2, .key_heads = 1, .head_size = 24, .vocab = 75};

struct ProbeResult {
  std::string name;
  DType dtype = DType::kFloat32;
  /// The largest difference in any output, relative to that output's largest value.
  double error = 0;
  /// Whether a second run gave the same bits.
  bool repeats = true;

  [[nodiscard]] double tolerance() const { return dtype == DType::kFloat32 ? 2e-4 : 3e-2; }
  [[nodiscard]] bool passed() const { return repeats && error <= tolerance(); }
  [[nodiscard]] std::string describe() const;
};

/// Runs each probe whose name starts with `prefix`, in each precision that `device` has, there and
/// on one thread of the CPU back end. A CPU without bf16 works in fp32 on the same rounded inputs.
/// `eight_bit` includes the probes of 8-bit products, if `device` has them.
std::vector<ProbeResult> compare_with_cpu(Backend& device, const ProbeSizes& sizes,
                                          std::string_view prefix = {}, bool eight_bit = true);

/// Runs the two reductions and a gather on known values, and throws DeviceError for a wrong result.
/// All ranks call it together.
void verify_collectives(Backend& backend);

}  // namespace troupe::compute
