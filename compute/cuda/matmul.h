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

/// CUDA 12.9 brought scales for each line.
#define TROUPE_CUBLAS_SCALES_LINES (CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR >= 1209)
constexpr bool kCublasScalesLines = TROUPE_CUBLAS_SCALES_LINES;

/// Of the operands of an fp8 product, which has both or neither.
struct Fp8Scales {
  const void* a = nullptr;
  const void* b = nullptr;
  /// An exponent for each block of a row, rather than a float for each row.
  bool by_block = false;
};

/// Takes the algorithm that cuBLASLt's heuristic ranks first. Timing the candidates could pick
/// another after a restart, and a resumed run would then not repeat bit for bit.
class Multiplier {
 public:
  explicit Multiplier(Gpu& gpu);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }

  void matmul(const MatmulArgs& args);
  /// As GpuBackend's.
  bool try_matmul(const MatmulArgs& args, const MatmulVariant& variant, const Fp8Scales& fp8 = {});
  /// An fp32 matrix in the queue's scratch memory, which products leave alone.
  Matrix scratch_beside_workspace(std::int64_t rows, std::int64_t cols);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a;
    Layout b;
    Layout out;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  const Plan& plan_for(const MatmulArgs& args, const MatmulVariant& variant, const Fp8Scales& fp8);
  Plan make_plan(const MatmulArgs& args, const MatmulVariant& variant, const Fp8Scales& fp8);

  Gpu& gpu_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<std::array<std::int64_t, 23>, Plan> plans_;
};

}  // namespace troupe::compute::cuda
