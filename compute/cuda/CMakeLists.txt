# The host code calls the CUDA libraries but links none, so that the tests can link it with theirs.
add_library(troupe_cuda_host OBJECT
  fp8_matmul.cpp
  fused_attention.cpp
  gpu.cpp
  handles.cpp
  host_link.cpp
  matmul.cpp
  module.cpp
  recorder.cpp
  sdpa_problem.cpp
  status.cpp
  transfers.cpp)
target_link_libraries(troupe_cuda_host PUBLIC troupe_core)
target_include_directories(troupe_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(troupe_cuda_host PUBLIC
  TROUPE_HAS_CUDNN=$<BOOL:${TROUPE_HAS_CUDNN}> TROUPE_HAS_NCCL=$<BOOL:${TROUPE_HAS_NCCL}>)

add_library(troupe_cuda MODULE
  kernels/activation.cu
  kernels/adafactor.cu
  kernels/attention.cu
  kernels/cross_entropy.cu
  kernels/elementwise.cu
  kernels/embedding.cu
  kernels/head_norm.cu
  kernels/lstm.cu
  kernels/muon.cu
  kernels/norm.cu
  kernels/optimizer.cu
  kernels/positions.cu
  kernels/quantize.cu
  kernels/sums.cu)
target_link_libraries(troupe_cuda PRIVATE troupe_cuda_host CUDA::cublasLt)
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined)
# The program looks for the module beside itself.
set_target_properties(troupe_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(nvcc_options -Xptxas=--warn-on-spills)
if(TROUPE_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(troupe_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
# Without denormals, an exponential or a quotient is one instruction instead of four.
set_source_files_properties(kernels/activation.cu kernels/attention.cu kernels/cross_entropy.cu
                            kernels/elementwise.cu kernels/lstm.cu PROPERTIES COMPILE_OPTIONS --ftz=true)

if(TROUPE_HAS_NCCL)
  target_sources(troupe_cuda_host PRIVATE nccl_link.cpp)
  target_include_directories(troupe_cuda_host SYSTEM PUBLIC ${nccl_h_DIR})
  target_link_libraries(troupe_cuda PRIVATE troupe::nccl)
endif()

if(TROUPE_HAS_CUDNN)
  troupe_library(cuda_sdpa SOURCES sdpa.cpp PUBLIC troupe_core PRIVATE troupe::cudnn CUDA::nvrtc)
  target_include_directories(troupe_cuda_sdpa SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(troupe_cuda_sdpa PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  # It runs only when planning and recording, and optimizing it would take long.
  target_compile_options(troupe_cuda_sdpa PRIVATE -O0)
  target_link_libraries(troupe_cuda PRIVATE troupe_cuda_sdpa)
endif()
