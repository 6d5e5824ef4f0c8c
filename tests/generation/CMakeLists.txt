find_package(nlohmann_json REQUIRED)

# Every back end must pass these.
target_sources(compute_op_suite PRIVATE decoding_test.cpp)

troupe_test(generation
  SOURCES command_test.cpp sampling_test.cpp
  LIBRARIES troupe_compute troupe_test_process nlohmann_json::nlohmann_json)
target_compile_definitions(generation_test PRIVATE TROUPE_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
