// Matrix products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "compute/cuda/gpu.h"
#include "compute/cuda/module.h"

namespace troupe::compute::cuda {

/// Takes the algorithm that cuBLASLt's heuristic ranks first. Timing the candidates could pick
/// another after a restart, and a resumed run would then not repeat bit for bit.
class Multiplier {
 public:
  explicit Multiplier(Gpu& gpu);

  void matmul(const MatmulArgs& args);
  /// As GpuBackend's.
  bool try_matmul(const MatmulArgs& args, const MatmulVariant& variant);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a;
    Layout b;
    Layout out;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  const Plan& plan_for(const MatmulArgs& args, const MatmulVariant& variant);
  Plan make_plan(const MatmulArgs& args, const MatmulVariant& variant);

  Gpu& gpu_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  /// The floats 0 and 1, for a product whose scale is on the device: beta must then be too.
  DeviceMemory betas_;
  std::map<std::array<std::int64_t, 21>, Plan> plans_;
};

}  // namespace troupe::compute::cuda
