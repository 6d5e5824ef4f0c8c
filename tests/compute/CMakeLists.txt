find_package(nlohmann_json REQUIRED)

foreach(name gpt2 models)
  file(READ golden/${name}.json ${name}_json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS golden/${name}.json)
endforeach()
configure_file(golden_json.h.in golden_json.h @ONLY)

# What every back end must pass. A program that links it defines open_backend_under_test.
add_library(compute_op_suite OBJECT
  attention_test.cpp eight_bit_test.cpp golden.cpp kernels_test.cpp learner_test.cpp
  models_test.cpp muon_test.cpp op_fixture.cpp optimizer_test.cpp row_kernels_test.cpp
  sequence_kernels_test.cpp thread_ranks.cpp)
target_include_directories(compute_op_suite PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(compute_op_suite PUBLIC troupe_compute GTest::gmock
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(compute_op_suite PRIVATE -O0)

troupe_test(cpu_backend
  SOURCES cpu_backend_under_test.cpp host_test.cpp large_matmul_test.cpp lstm_layer_test.cpp
    ranks_test.cpp
  LIBRARIES compute_op_suite)
foreach(isa AVX2 SSE41)
  add_test(NAME CpuBackend.LimitedTo${isa} COMMAND cpu_backend_test --gtest_brief=1)
  set_tests_properties(CpuBackend.LimitedTo${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()

add_subdirectory(cuda)
