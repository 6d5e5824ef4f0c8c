find_package(hwy REQUIRED)

# What every back end must pass. A program that links it defines open_backend_under_test.
add_library(compute_op_suite OBJECT attention_test.cpp kernels_test.cpp op_fixture.cpp)
target_link_libraries(compute_op_suite PUBLIC troupe_compute GTest::gmock)
target_compile_options(compute_op_suite PRIVATE -O0)

troupe_test(cpu_backend SOURCES cpu_backend_under_test.cpp LIBRARIES compute_op_suite hwy::hwy)
foreach(isa AVX2 SSE41)
  add_test(NAME CpuBackend.LimitedTo${isa} COMMAND cpu_backend_test --gtest_brief=1)
  set_tests_properties(CpuBackend.LimitedTo${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()
