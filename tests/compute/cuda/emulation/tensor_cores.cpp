// In the PTX manual's terms, lane l is thread l % 4 of group l / 4. A register holds two 16-bit
// values, the earlier in its low half.
#include <cuda_fp8.h>

#include <cstdlib>

#include "tests/compute/cuda/emulation/controls.h"
#include "tests/compute/cuda/emulation/hardware.h"

namespace troupe::emulation {
namespace {

std::uint32_t half_of(std::uint32_t word, unsigned half) { return word >> (16 * half) & 0xFFFFU; }

float dot_of_pairs(std::uint32_t a, std::uint32_t b) {
  const auto value = [](std::uint32_t word, unsigned half) {
    return std::bit_cast<float>(half_of(word, half) << 16U);
  };
  return value(a, 0) * value(b, 0) + value(a, 1) * value(b, 1);
}

}  // namespace

void ldmatrix(std::uint32_t* to, const void* row, bool transposed) {
  if (reinterpret_cast<std::uintptr_t>(row) % 16 != 0) std::abort();
  LaneWords mine{};
  std::memcpy(mine.data(), row, 16);
  const auto& rows = exchange_in_warp(mine);
  const unsigned group = running.thread.x % 32 / 4;
  const unsigned thread = running.thread.x % 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](unsigned r, unsigned c) {
      return half_of(rows[8 * matrix + r][c / 2], c % 2);
    };
    to[matrix] = transposed ? at(2 * thread, group) | at(2 * thread + 1, group) << 16U
                            : at(group, 2 * thread) | at(group, 2 * thread + 1) << 16U;
  }
}

// Of a: registers 0 and 2 are row `group`, 1 and 3 row `group` + 8. Of b: the column is `group`.
// Along k, a's registers 0 and 1 and b's first hold 2 * `thread` and the next; the others 8 more.
void mma(float* sums, const LaneWords& operands) {
  const auto& lanes = exchange_in_warp(operands);
  const unsigned group = running.thread.x % 32 / 4;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned col = running.thread.x % 4 * 2 + i % 2;
    for (unsigned thread = 0; thread < 4; ++thread) {
      const LaneWords& a = lanes[4 * group + thread];
      const LaneWords& b = lanes[4 * col + thread];
      sums[i] += dot_of_pairs(a[i / 2], b[4]) + dot_of_pairs(a[i / 2 + 2], b[5]);
    }
  }
}

std::uint32_t cvt_e4m3(float value) {
  if (controls().major_capability < 9) std::abort();
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

}  // namespace troupe::emulation
