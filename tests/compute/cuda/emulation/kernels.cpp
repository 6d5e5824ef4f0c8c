// The kernels' own source, compiled for the emulator.
#include "tests/compute/cuda/emulation/hardware.h"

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
