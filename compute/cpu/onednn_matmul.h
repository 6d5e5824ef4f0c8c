#pragma once

#include <memory>

#include "compute/kernel_args.h"

namespace troupe::compute::cpu {

/// Matrix products by oneDNN, on the calling thread's OpenMP team. Keeps a primitive per shape.
class OneDnnMatmul {
 public:
  OneDnnMatmul();
  ~OneDnnMatmul();
  OneDnnMatmul(const OneDnnMatmul&) = delete;
  OneDnnMatmul& operator=(const OneDnnMatmul&) = delete;

  /// Whether this processor multiplies bf16 natively. Without that, operands must be fp32.
  static bool has_bf16();

  /// `args.scale` must be null. `packed_b`, if given, is `args.b` as Kernels::pack_panels leaves
  /// it.
  void run(const MatmulArgs& args, void* packed_b = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::compute::cpu
