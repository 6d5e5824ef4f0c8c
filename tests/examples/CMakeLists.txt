find_package(ZLIB REQUIRED)

troupe_test(examples
  SOURCES examples_test.cpp problems_test.cpp runs_test.cpp
  LIBRARIES troupe_training troupe_test_process ZLIB::ZLIB)
target_compile_definitions(examples_test PRIVATE TROUPE_EXAMPLES_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
