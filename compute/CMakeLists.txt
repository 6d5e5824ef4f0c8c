set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy REQUIRED)
# Debian's CMake package for oneDNN asks for OpenCL's headers, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

set(simd_sources
  cpu/activations.cpp cpu/attention.cpp cpu/kernels.cpp cpu/lstm.cpp cpu/norms.cpp
  cpu/positions.cpp cpu/product_kernels.cpp cpu/quantize.cpp cpu/thin_matmul.cpp)
troupe_library(compute
  SOURCES
    arena.cpp
    ${simd_sources}
    cpu/adafactor.cpp
    cpu/attention_tasks.cpp
    cpu/byproducts.cpp
    cpu/cpu_backend.cpp
    cpu/multiplier.cpp
    cpu/muon.cpp
    cpu/onednn_matmul.cpp
    cpu/pages.cpp
    cpu/strands.cpp
    cpu/team.cpp
    device.cpp
    device_batch.cpp
    device_check.cpp
    device_gpu.cpp
    device_probes.cpp
    device_probes_bench.cpp
    initial_weights.cpp
    learner.cpp
    network.cpp
    ops/attention.cpp
    ops/layers.cpp
    ops/linear.cpp
    ops/lstm.cpp
    ops/pointwise.cpp
    ops/positions.cpp
    parameter_group.cpp
    tape.cpp
  PUBLIC troupe_core
  PRIVATE ${DNNL_LIBRARY} hwy::hwy MPI::MPI_CXX OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# The kernels are built for AVX-512, AVX2 and a portable fallback. The other targets of Highway add
# build time but no speed, or have vectors of no fixed size.
set(unused_targets
  HWY_SSE2 HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR
  HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128)
if(hwy_VERSION VERSION_LESS 1.0.5)
  list(REMOVE_ITEM unused_targets HWY_SSE2 HWY_AVX3_ZEN4 HWY_AVX3_SPR)
endif()
list(JOIN unused_targets "|" unused_targets)
set_source_files_properties(${simd_sources} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused_targets})"
  COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-math-errno;-Wno-psabi")
set_source_files_properties(cpu/adafactor.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
# A loop's tail could fuse other products than its body, and where a tail lies depends on the ranks.
set_source_files_properties(cpu/muon.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-ffp-contract=off")

add_subdirectory(decoding)
add_subdirectory(models)
add_subdirectory(optim)
add_subdirectory(parallel)
