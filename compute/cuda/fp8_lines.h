// How this back end lays out a Quantized operand.
#pragma once

#include <cstdint>

#include "compute/kernel_args.h"
#include "core/shape.h"

namespace troupe::compute::cuda {

/// A row-major matrix of E4M3 numbers with a row for each line, on either side of a product: the
/// only form that cuBLASLt multiplies on Hopper.
struct Fp8Lines {
  /// Both sizes are padded to it, which is a cache line and a tile of block scales.
  static constexpr int kMultiple = 128;
  /// The numbers that share a block scale.
  static constexpr int kBlockDepth = 32;

  /// Null if the operand is absent. Lines are padded with zeros, and the added lines hold garbage.
  std::uint8_t* values = nullptr;
  float* scales = nullptr;
  /// Room for `scales` in the form that GPUs after Hopper read.
  std::uint8_t* block_scales = nullptr;
  int count = 0;
  /// With the padding.
  int depth = 0;

  static Fp8Lines of(const Quantized& operand) {
    if (!operand) return {};
    const std::int64_t lines = round_up(operand.lines, kMultiple);
    const std::int64_t depth = round_up(operand.depth, kMultiple);
    auto* values = reinterpret_cast<std::uint8_t*>(operand.data);
    auto* scales = reinterpret_cast<float*>(values + lines * depth);
    return {values, scales, reinterpret_cast<std::uint8_t*>(scales + lines),
            static_cast<int>(operand.lines), static_cast<int>(depth)};
  }
};

}  // namespace troupe::compute::cuda
