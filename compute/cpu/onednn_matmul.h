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

  static bool has_amx();

  /// `packed_b`, if given, is `args.b` in Panels of 64 columns. An int32 `args.a` holds the words
  /// of an int8 operand; `packed_b` is then the other, and the result is int32.
  void run(const MatmulArgs& args, void* packed_b = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::compute::cpu
