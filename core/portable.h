#pragma once

/// Marks a small function that host code, SIMD kernels and CUDA kernels all inline.
#ifdef __CUDACC__
#define TROUPE_PORTABLE __host__ __device__ __forceinline__
#else
#define TROUPE_PORTABLE inline __attribute__((always_inline))
#endif
