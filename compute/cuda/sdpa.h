// cuDNN's fused attention ("scaled dot-product attention"), in its own terms but without its heavy
// headers.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"

namespace troupe::compute::cuda {

/// Positions in a problem's list of tensors. The stats are fp32 and the rest bf16.
enum SdpaOperand : std::uint8_t { kQ, kK, kV, kOut, kStats, kDOut, kDQ, kDK, kDV };

/// By batch, head, position and feature; strides are in elements.
struct SdpaTensor {
  std::array<std::int64_t, 4> sizes;
  std::array<std::int64_t, 4> strides;

  auto operator<=>(const SdpaTensor&) const = default;
};

struct SdpaProblem {
  /// Up to kStats for forward, and all of them for backward.
  std::vector<SdpaTensor> tensors;
  float scale = 1;
  /// Query i sees keys 0 to i.
  bool causal = false;

  [[nodiscard]] bool is_backward() const { return tensors.size() > kDOut; }
  auto operator<=>(const SdpaProblem&) const = default;
};

/// cuDNN cannot run this problem on this GPU. The message gives its reason.
class SdpaRefusal : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

class SdpaPlan {
 public:
  virtual ~SdpaPlan() = default;

  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  /// `tensors` matches the problem's. They and the workspace start on 16 bytes.
  virtual void run(std::span<void* const> tensors, void* workspace) = 0;
};

class SdpaPlanner {
 public:
  virtual ~SdpaPlanner() = default;

  /// Takes up to seconds. Backward plans repeat bit for bit. Throws SdpaRefusal.
  /// The plan must not outlive the planner.
  virtual std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem) = 0;
};

// These exist only in builds with cuDNN.

/// Its plans run on `stream`.
std::unique_ptr<SdpaPlanner> make_sdpa_planner(cudaStream_t stream);

/// The checks that need no GPU, for an architecture such as 90. Throws SdpaRefusal.
/// Given cuDNN's JSON description of a device, it also asks cuDNN for an engine that would run the
/// problem there. That needs a libcuda.so.1, for which the toolkit's stub will do.
void validate_sdpa(const SdpaProblem& problem, int architecture, const std::string& device = {});

}  // namespace troupe::compute::cuda
