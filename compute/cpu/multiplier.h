#pragma once

#include <memory>

#include "compute/cpu/onednn_matmul.h"
#include "compute/cpu/product.h"
#include "compute/cpu/team.h"

namespace troupe::compute::cpu {

/// Matrix products on a team of threads, cut into blocks that fit each one's second-level cache.
class Multiplier {
 public:
  /// With `use_onednn`, oneDNN does the arithmetic wherever this processor has it natively in bf16
  /// or int8. Only oneDNN drives AMX; without that, it is the slower way.
  Multiplier(Team& team, bool use_onednn);

  [[nodiscard]] bool has_bf16() const { return bf16_.per_word == 2; }
  [[nodiscard]] bool has_int8() const { return int8_.multiply != nullptr; }

  void multiply(const MatmulArgs& args);
  void multiply(const QuantizedMatmulArgs& args);

 private:
  Panels pack_whole_right(const ProductKernels& kernels, const Product& product);
  void multiply_in_blocks(const ProductKernels& kernels, const Product& product);
  void multiply_int8_by_onednn(const Product& product);

  Team& team_;
  ProductKernels fp32_ = select_product_kernels(DType::kFloat32);
  ProductKernels bf16_ = select_product_kernels(DType::kBfloat16);
  ProductKernels int8_ = select_int8_product_kernels();
  /// Null unless it is used.
  std::unique_ptr<OneDnnMatmul> onednn_;
  Scratch shared_;
};

}  // namespace troupe::compute::cpu
