# troupe_gpu_test(NAME PROGRAM ARGUMENTS...) runs PROGRAM on this machine's GPU, if it has one.
function(troupe_gpu_test name program)
  # Beside troupe, as both look for the module beside themselves.
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_test(NAME RealGpu.${name} COMMAND ${program} --gtest_brief=1 ${ARGN})
  set_tests_properties(RealGpu.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "this machine has no GPU")
endfunction()

find_package(nlohmann_json REQUIRED)
add_executable(gpu_program_test program_test.cpp)
target_link_libraries(gpu_program_test PRIVATE
  troupe_test_process troupe_compute nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
target_compile_options(gpu_program_test PRIVATE -O0)
target_compile_definitions(gpu_program_test PRIVATE TROUPE_HAS_CUDNN=$<BOOL:${TROUPE_HAS_CUDNN}>)
add_test(NAME Devices.Program COMMAND gpu_program_test --gtest_filter=-GpuProgram.*)

if(NOT TROUPE_HAS_CUDA)
  add_test(NAME Cuda.Emulated COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no nvcc")
  set_tests_properties(Cuda.Emulated PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# ---- The emulator

find_package(Boost REQUIRED CONFIG COMPONENTS context)

add_library(cuda_doubles OBJECT
  emulation/cublas.cpp
  emulation/device.cpp
  emulation/runtime.cpp
  emulation/sdpa.cpp
  emulation/streams.cpp
  emulation/tensor_cores.cpp
  emulation/threads.cpp)
if(TROUPE_HAS_NCCL)
  target_sources(cuda_doubles PRIVATE emulation/nccl.cpp)
endif()
target_link_libraries(cuda_doubles PUBLIC troupe_cuda_host Boost::context)

# troupe_emulate(TARGET KERNELS) links the back end's own host code with the doubles.
function(troupe_emulate target kernels)
  target_link_libraries(${target} PRIVATE troupe_cuda_host cuda_doubles ${kernels})
endfunction()

foreach(kernels cuda_plain_kernels cuda_sanitized_kernels)
  add_library(${kernels} OBJECT emulation/kernels.cpp)
  target_link_libraries(${kernels} PRIVATE troupe_cuda_host)
  target_compile_options(${kernels} PRIVATE -O1 -fno-strict-aliasing)
endforeach()
set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)
target_compile_options(cuda_sanitized_kernels PRIVATE ${sanitizers})
target_link_options(cuda_sanitized_kernels INTERFACE ${sanitizers})
# clang-tidy would otherwise check the kernels twice.
set_target_properties(cuda_sanitized_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# What TROUPE_CUDA_MODULE can name, to run the program itself on emulated GPUs.
add_library(troupe_emulated_cuda MODULE)
troupe_emulate(troupe_emulated_cuda cuda_plain_kernels)
# A module of object libraries alone has no language of its own.
set_target_properties(troupe_emulated_cuda PROPERTIES LINKER_LANGUAGE CXX)
add_test(NAME EmulatedGpu.Program COMMAND gpu_program_test --gtest_filter=GpuProgram.*)
set_tests_properties(EmulatedGpu.Program PROPERTIES
  ENVIRONMENT "TROUPE_CUDA_MODULE=$<TARGET_FILE:troupe_emulated_cuda>;CUDA_VISIBLE_DEVICES=0"
  FAIL_REGULAR_EXPRESSION "this machine has no GPU")

# ---- The shared suite, and the tests that any GPU must pass, emulated or real

add_library(gpu_suite OBJECT gpu_test.cpp)
target_link_libraries(gpu_suite PUBLIC troupe_compute GTest::gmock PRIVATE troupe_cuda_host)
target_compile_options(gpu_suite PRIVATE -O0)

add_executable(emulated_gpu_test
  emulated_backend_under_test.cpp host_test.cpp planted_fault_test.cpp)
target_link_libraries(emulated_gpu_test PRIVATE compute_op_suite gpu_suite GTest::gtest_main)
target_compile_options(emulated_gpu_test PRIVATE -O0)
troupe_emulate(emulated_gpu_test cuda_sanitized_kernels)
foreach(order Forward Reversed)
  add_test(NAME EmulatedGpu.${order}Order
           COMMAND emulated_gpu_test --gtest_brief=1 --gtest_filter=-PlantedFault.*)
endforeach()
set_tests_properties(EmulatedGpu.ReversedOrder PROPERTIES
  ENVIRONMENT "TROUPE_EMULATION_REVERSED=1;TROUPE_EMULATION_BLACKWELL=1")
add_test(NAME EmulatedGpu.PlantedFaults COMMAND emulated_gpu_test --gtest_filter=PlantedFault.*)

add_executable(real_gpu_test real_backend_under_test.cpp)
target_link_libraries(real_gpu_test PRIVATE compute_op_suite gpu_suite GTest::gtest_main)
add_dependencies(real_gpu_test troupe_cuda)
troupe_gpu_test(Suite real_gpu_test)
troupe_gpu_test(Program gpu_program_test --gtest_filter=GpuProgram.*)

if(TROUPE_HAS_CUDNN)
  troupe_test(cudnn_graph SOURCES cudnn_graph_test.cpp
              LIBRARIES troupe_cuda_sdpa CUDA::cudart_static)
  target_sources(cudnn_graph_test PRIVATE $<FILTER:$<TARGET_OBJECTS:troupe_cuda_host>,INCLUDE,sdpa>)
  target_compile_definitions(cudnn_graph_test PRIVATE
    TROUPE_DRIVER_STUB="${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so")
endif()
