// The kernels' own source, compiled for the emulator.
#include "tests/compute/cuda/emulation/hardware.h"

// The tests spend most of their time in the small loops of two headers, which unrolled keep their
// values in registers. Unrolling the others too would take longer to compile than it saves.
#undef TROUPE_UNROLL
#define TROUPE_UNROLL _Pragma("GCC unroll 16")
#include "compute/cuda/kernels/packs.cuh"
#undef TROUPE_UNROLL
#define TROUPE_UNROLL
#include "compute/cuda/kernels/tiles.cuh"
#undef TROUPE_UNROLL
#define TROUPE_UNROLL _Pragma("GCC unroll 16")
#include "compute/cuda/kernels/tile_products.cuh"
#undef TROUPE_UNROLL
#define TROUPE_UNROLL

// NOLINTBEGIN(bugprone-suspicious-include)
#include "compute/cuda/kernels/activation.cu"
#include "compute/cuda/kernels/adafactor.cu"
#include "compute/cuda/kernels/attention.cu"
#include "compute/cuda/kernels/cross_entropy.cu"
#include "compute/cuda/kernels/elementwise.cu"
#include "compute/cuda/kernels/embedding.cu"
#include "compute/cuda/kernels/head_norm.cu"
#include "compute/cuda/kernels/lstm.cu"
#include "compute/cuda/kernels/muon.cu"
#include "compute/cuda/kernels/norm.cu"
#include "compute/cuda/kernels/optimizer.cu"
#include "compute/cuda/kernels/positions.cu"
#include "compute/cuda/kernels/quantize.cu"
#include "compute/cuda/kernels/sums.cu"
// NOLINTEND(bugprone-suspicious-include)
