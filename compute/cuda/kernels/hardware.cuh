// Everything that only nvcc can compile. The tests' emulator brings its own forms of these
// functions and runs the rest of this folder unchanged, which asks three things of a kernel: it
// starts through `launch`, whole warps take part in its shuffles, and it never waits for another
// block.
#pragma once

#ifdef __CUDACC__

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#define TROUPE_UNROLL _Pragma("unroll")
#define TROUPE_NO_UNROLL _Pragma("unroll 1")

namespace troupe::compute::cuda {

template <class Params>
cudaError_t start_kernel(void (*kernel)(Params), dim3 grid, dim3 block, std::size_t shared_bytes,
                         cudaStream_t stream, Params params) {
  void* arguments[] = {&params};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block, arguments,
                          shared_bytes, stream);
}

/// On 16 bytes, with unspecified contents.
__device__ __forceinline__ void* shared_memory() {
  extern __shared__ uint4 block_memory[];
  return block_memory;
}

/// Two values as bf16, rounded to nearest with ties to even.
__device__ __forceinline__ std::uint32_t round_pair(float low, float high) {
  std::uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Four values as E4M3, from the lowest byte up, rounded to nearest with ties to even.
__device__ __forceinline__ std::uint32_t round_to_fp8(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t low = 0;
  std::uint16_t high = 0;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
  return low | std::uint32_t{high} << 16U;
#else
  __trap();  // Older GPUs have no fp8 products, and say so before any operand is made.
  return 0;
#endif
}

/// Starts moving 16 aligned bytes to shared memory, or zeros in their place, without a register.
__device__ __forceinline__ void start_copy(void* to, const void* from, bool real) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(address), "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copies.
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Loads four 8 x 8 matrices of 16-bit values from shared memory. Lane l names row l % 8 of matrix
/// l / 8. From each matrix it receives columns 2 * (l % 4) and the next of row l / 4.
__device__ __forceinline__ void load_matrices(std::uint32_t (&to)[4], const void* row) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// The same, with each matrix transposed.
__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&to)[4], const void* row) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// sums[16 x 8] += a[16 x 16] * b[16 x 8] on the tensor cores, with bf16 operands, each spread over
/// the warp as PTX's mma.m16n8k16 has it.
__device__ __forceinline__ void multiply_fragments(float (&sums)[4], const std::uint32_t (&a)[4],
                                                   std::uint32_t b_low, std::uint32_t b_high) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

}  // namespace troupe::compute::cuda

#endif  // __CUDACC__
